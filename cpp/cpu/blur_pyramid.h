// The coarse levels of the variable blur.
//
// Every filter runs across lines of vectors, so that its weights are scalars. A plane therefore has
// a line for each of its columns, in which the colours of one row follow those of the last. Reading
// a tile filters those lines, transposes the results into rows, and filters them.
#pragma once

#include "cpu/blur_bands.h"
#include "cpu/blur_tiles.h"

namespace fov::FOV_ISA {

struct Bands {
  std::shared_ptr<AxisBands> down, across;
};

// The part of a level that is needed.
template <int kColours>
struct Plane {
  Span rows{}, columns{};
  Floats* data = nullptr;

  // The vectors of a line that hold these rows.
  static Span vectors_of(Span rows) {
    return {rows.begin * kColours / kLanes, divide_up(rows.end * kColours, kLanes)};
  }

  bool empty() const { return rows.empty(); }
  int64_t size() const { return int64_t{vectors_of(rows).size()} * columns.size(); }

  void include(Span more_rows, Span more_columns) {
    rows = joined(rows, more_rows);
    columns = joined(columns, more_columns);
  }

  // The lines of `span`, each from `vector` on.
  Lines lines(Span span, int vector) const {
    const Span held = vectors_of(rows);
    const Lines all{data + vector - held.begin, columns, held.size()};
    return {all[span.begin], span, all.pitch};
  }
};

// A thread's scratch for a tile that is filtered one way and not yet the other.
template <int kColours>
class Halfway {
 public:
  // The rows of `plane` that the tile reads through `down`, each filtered through `across`.
  template <bool kTransposed>
  Lines read(const Plane<kColours>& plane, const Band& down, const Band& across, Tile tile) {
    const Span rows = down.reads<kTransposed>(tile.rows) & plane.rows;
    if (rows.empty()) return {rows_, {0, 0}, kColours};
    const Span vectors = plane.vectors_of(rows);
    for (int first = 0; first < vectors.size(); first += kBlock) {
      const int count = lesser(vectors.size() - first, kBlock);
      filter_lines<kTransposed>(across, plane.lines(plane.columns, vectors.begin + first),
                                {columns_, tile.columns, kBlock}, count);
      for (int i = 0; i < count; ++i) {
        transpose_square(columns_ + i, kBlock, rows_ + (first + i) * kLanes, 1);
      }
    }
    return {rows_ + rows.begin * kColours % kLanes, rows, kColours};
  }

  // Rows to fill before `write` or `spread`, with zeros in the rest of their first and last vector.
  Lines start(Span rows) {
    const int begin = rows.begin * kColours % kLanes, end = begin + rows.size() * kColours;
    clear(rows_, {0, begin});
    clear(rows_, {end, round_up(end, kLanes)});
    return {rows_ + begin, rows, kColours};
  }

  template <bool kAdd>
  void write(const Plane<kColours>& plane, Tile tile) {
    const Span vectors = plane.vectors_of(tile.rows);
    const Lines target = plane.lines(tile.columns, vectors.begin);
    for (int i = 0; i < vectors.size(); ++i) {
      transpose_square<kAdd>(rows_ + i * kLanes, 1, target.data + i, target.pitch,
                             tile.columns.size());
    }
  }

  // The adjoint of `read`, given `rows` of the plane at the pixels' `columns`.
  void spread(const Plane<kColours>& plane, const Band& across, Span rows, Span columns) {
    const Span vectors = plane.vectors_of(rows);
    for (int first = 0; first < vectors.size(); first += kBlock) {
      const int count = lesser(vectors.size() - first, kBlock);
      for (int i = 0; i < count; ++i) {
        transpose_square(rows_ + (first + i) * kLanes, 1, columns_ + i, kBlock);
      }
      filter_lines<true, true>(across, {columns_, columns, kBlock},
                               plane.lines(across.reads(columns), vectors.begin + first), count);
    }
  }

 private:
  static constexpr int kBlock = 8;
  // A tile reads under two rows for each of its own, and a filter's width.
  Floats rows_[(2 * kTileRows + 16) * kColours + 2 * kLanes], columns_[kLanes * kBlock];
};

template <int kColours>
class Pyramid {
 public:
  explicit Pyramid(Bands bands) : bands_(bands) {}

  const Plane<kColours>& operator[](int level) const { return planes_[level]; }

  // Makes room for what the tiles of `rows` need and, with `sources`, for what that is made from.
  void plan(const Survey& survey, Span rows, int width, bool sources) {
    for (auto& plane : planes_) plane = {};
    for (int band = rows.begin / kTileRows; band * kTileRows < rows.end; ++band) {
      for_each_tile(stretch(band, kTileRows, rows), width, [&](Tile tile) {
        Needs(survey, tile).for_each(kCoarseLevels, [&](int level, Span needy) {
          planes_[level].include(needy, tile.columns);
        });
      });
    }
    for (int level = kFirstCoarse; level < kMostBlurLevels; ++level) {
      Plane<kColours>& plane = planes_[level];
      if (plane.empty()) continue;
      prepare(level);
      plane.rows = bands_.down->expanding(level).reads(plane.rows);
      plane.columns = bands_.across->expanding(level).reads(plane.columns);
    }
    for (int level = kMostBlurLevels - 1; level > kFirstCoarse && sources; --level) {
      const Plane<kColours>& plane = planes_[level];
      if (plane.empty()) continue;
      prepare(source_level(level));
      const Tile read = sources_of(level);
      planes_[source_level(level)].include(read.rows, read.columns);
    }
    allocate();
  }

  void build(const Images& images, int64_t n, int threads) {
    if (planes_[kFirstCoarse].empty()) return;
    shrink(images, n, threads);
    for (int level = kFirstCoarse + 1; level < kMostBlurLevels; ++level) {
      const Plane<kColours>& plane = planes_[level];
      if (plane.empty()) continue;
      filter<false>(level, planes_[source_level(level)], plane, {plane.rows, plane.columns},
                    threads);
    }
  }

  // The adjoint of `build`, as far as the first coarse level.
  void collapse(int threads) {
    for (int level = kMostBlurLevels - 1; level > kFirstCoarse; --level) {
      if (planes_[level].empty()) continue;
      filter<true>(level, planes_[level], planes_[source_level(level)], sources_of(level), threads);
    }
  }

  void zero() { std::fill_n(memory_.get(), used_, Floats{}); }

  // Adds a pyramid whose planes lie within these.
  void add(const Pyramid& other) {
    for (int level = kFirstCoarse; level < kMostBlurLevels; ++level) {
      const Plane<kColours>& part = other[level];
      if (part.empty()) continue;
      const Span vectors = part.vectors_of(part.rows);
      const Lines source = part.lines(part.columns, vectors.begin);
      const Lines target = planes_[level].lines(part.columns, vectors.begin);
      for (int x = part.columns.begin; x < part.columns.end; ++x) {
        for (int i = 0; i < vectors.size(); ++i) target[x][i] += source[x][i];
      }
    }
  }

 private:
  void prepare(int level) {
    bands_.down->prepare(level);
    bands_.across->prepare(level);
  }

  Tile sources_of(int level) const {
    return {bands_.down->making(level).reads(planes_[level].rows),
            bands_.across->making(level).reads(planes_[level].columns)};
  }

  void allocate() {
    used_ = 0;
    for (const auto& plane : planes_) used_ += plane.size();
    if (used_ > capacity_) memory_ = allocate_vectors(capacity_ = used_);
    Floats* next = memory_.get();
    for (auto& plane : planes_) plane.data = std::exchange(next, next + plane.size());
  }

  // Makes the first coarse level, in strips of its rows: down from the pixels, and then across.
  void shrink(const Images& images, int64_t n, int threads) {
    constexpr int kStripRows = 32;
    const Plane<kColours>& plane = planes_[kFirstCoarse];
    const Band &down = bands_.down->making(kFirstCoarse),
               &across = bands_.across->making(kFirstCoarse);
    const Span columns = across.reads(plane.columns);
    const int first = plane.rows.begin / kStripRows;
    run_tasks(divide_up(plane.rows.end, kStripRows) - first, threads, [&] {
      const int64_t room = int64_t{kStripRows} * kColours / kLanes * (columns.size() + kLanes);
      return [&, memory = allocate_vectors(room)](int task) {
        const Span rows = stretch(first + task, kStripRows, plane.rows);
        const Plane<kColours> strip{
            rows, {columns.begin / kLanes * kLanes, columns.end}, memory.get()};
        Floats pixels[(2 * kStripRows + 16) * kColours];
        Halfway<kColours> halfway;
        for (int x = strip.columns.begin; x < columns.end; x += kLanes) {
          const Tile read{down.reads(rows), {x, lesser(x + kLanes, images.width)}};
          load_tile<kColours>(images, n, read, pixels);
          filter_lines<false, false, kColours>(down, {pixels, read.rows, kColours},
                                               halfway.start(rows), kColours);
          halfway.template write<false>(strip, {rows, read.columns & strip.columns});
        }
        const Span vectors = plane.vectors_of(rows);
        filter_lines<false>(across, strip.lines(strip.columns, vectors.begin),
                            plane.lines(plane.columns, vectors.begin), vectors.size());
      };
    });
  }

  // Makes `area` of `target` by the filters of `level`, or adds to it by their transposes.
  template <bool kTransposed>
  void filter(int level, const Plane<kColours>& source, const Plane<kColours>& target, Tile area,
              int threads) const {
    const Band &down = bands_.down->making(level), &across = bands_.across->making(level);
    if (target.size() * kLanes < 1 << 16) threads = 1;
    run_tasks(divide_up(area.columns.size(), kLanes), threads, [&] {
      return [&](int task) {
        const int x = area.columns.begin + task * kLanes;
        Halfway<kColours> read, made;
        for (int band = area.rows.begin / kTileRows; band * kTileRows < area.rows.end; ++band) {
          const Tile tile{stretch(band, kTileRows, area.rows), Span{x, x + kLanes} & area.columns};
          const Lines rows = read.template read<kTransposed>(source, down, across, tile);
          filter_lines<kTransposed, false, kColours>(down, rows, made.start(tile.rows), kColours);
          made.template write<kTransposed>(target, tile);
        }
      };
    });
  }

  Bands bands_;
  Plane<kColours> planes_[kMostBlurLevels];
  std::unique_ptr<Floats[]> memory_;
  int64_t used_ = 0, capacity_ = 0;
};

}  // namespace fov::FOV_ISA
