// The coarse levels of the variable blur for one image, each made from an earlier one.
#pragma once

#include "cpu/blur_planes.h"
#include "cpu/prefetcher.h"

namespace fov::FOV_ISA {

template <int kColours>
class Pyramid {
 public:
  Pyramid(Shape shape, ImageFilters filters, const Survey& survey)
      : shape_(shape), filters_(filters), survey_(survey) {}

  const Plane<kColours>& operator[](int level) const { return planes_[level]; }

  // Makes room for what the tiles of `rows` need and, with `sources`, for what that is made from.
  void plan(Span rows, bool sources) {
    for (auto& plane : planes_) plane = {};
    for (int band = rows.begin / kTileRows; band * kTileRows < rows.end; ++band) {
      for_each_tile(stretch(band, kTileRows, rows), shape_.width, [&](Tile tile) {
        Needs(survey_, tile).for_each(kCoarseLevels, [&](int level, Span needy) {
          planes_[level].include(needy, tile.columns);
        });
      });
    }
    for (int level = kFirstCoarse; level < kMostBlurLevels; ++level) {
      Plane<kColours>& plane = planes_[level];
      if (plane.empty()) continue;
      prepare(level);
      reach_ = kFirstReach + 16 * (level_sigma(level) - level_sigma(kFirstCoarse));
      const Tile read = filters_.expanding(level).reads({plane.rows, plane.columns});
      plane = {read.rows, read.columns};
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

  // Whether samples at these pixels may count towards the result. Under a mild blur only the
  // corners need coarse levels, so a plane's rectangle is mostly unused.
  bool matters(Tile pixels) const {
    return reach_ > kFarReach || !survey_.rows(kCoarseSegments, pixels.widened(reach_)).empty();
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
  // In pixels: how far the first coarse level reaches, and a reach that is not worth a search.
  static constexpr int kFirstReach = 16, kFarReach = 64;

  // Grey takes three tiles side by side, as one is too little to keep the multipliers busy.
  static constexpr int kStripRows = 32, kSideBySide = 3 / kColours;

  void prepare(int level) {
    filters_.down->prepare(level);
    filters_.across->prepare(level);
  }

  // The pixels among which these samples of a level lie.
  Tile pixels_under(int level, Tile samples) const {
    const auto under = [&](const Filter& expanding, Span span) {
      return expanding.transposed.reads(span);
    };
    return {under(filters_.down->expanding(level), samples.rows),
            under(filters_.across->expanding(level), samples.columns)};
  }

  Tile sources_of(int level) const {
    return filters_.making(level).reads({planes_[level].rows, planes_[level].columns});
  }

  void allocate() {
    used_ = 0;
    for (const auto& plane : planes_) used_ += plane.size();
    if (used_ > capacity_) {
      capacity_ = used_;
      memory_ = allocate_vectors(capacity_ + divide_up(kExpandedAtOnce, kLanes));
    }
    Floats* next = memory_.get();
    for (auto& plane : planes_) plane.data = std::exchange(next, next + plane.size());
  }

  // Makes the first coarse level, in strips of its rows: down from the pixels, and then across.
  void shrink(const Images& images, int64_t n, int threads) {
    const Plane<kColours>& plane = planes_[kFirstCoarse];
    const PairedBand& across = filters_.making(kFirstCoarse).across;
    const Span columns = across.reads(plane.columns);
    const int top = plane.rows.begin / kStripRows;
    run_tasks(divide_up(plane.rows.end, kStripRows) - top, threads, [&] {
      const int64_t room = int64_t{kStripRows} * kColours / kLanes * (columns.size() + kLanes);
      return [&, memory = allocate_vectors(room)](int task) {
        const Span rows = stretch(top + task, kStripRows, plane.rows);
        const Plane<kColours> strip{
            rows, {columns.begin / kLanes * kLanes, columns.end}, memory.get()};
        for (int x = strip.columns.begin; x < columns.end; x += kSideBySide * kLanes) {
          const Span part{x, lesser(x + kSideBySide * kLanes, columns.end)};
          shrink_down(images, n, {rows_that_matter(rows, part), part}, strip);
        }
        const Span vectors = plane.vectors_of(rows);
        for_each_block(vectors.size(), [&](int first, int count) {
          filter_some(across, strip.lines(strip.columns, vectors.begin + first),
                      plane.lines(plane.columns, vectors.begin + first), count);
        });
      };
    });
  }

  // Of these rows of the first coarse level, those through which the image's `columns` may count.
  Span rows_that_matter(Span rows, Span columns) const {
    if (reach_ > kFarReach) return rows;
    const Filter& down = filters_.down->expanding(kFirstCoarse);
    const int further = reach_ - kFirstReach;
    const Span under = down.transposed.reads(rows);
    const Span needy =
        survey_.rows(kCoarseSegments, {under.widened(further), columns.widened(reach_)});
    const Span reached = needy.widened(further) & under;
    return needy.empty() || reached.empty() ? Span{0, 0} : down.forward.reads(reached) & rows;
  }

  // Fills an area of a strip, whose rows are the level's and whose columns are the image's.
  void shrink_down(const Images& images, int64_t n, Tile area, const Plane<kColours>& strip) const {
    if (area.rows.empty()) return;
    constexpr int kPitch = kSideBySide * kColours;
    const PairedBand& down = filters_.making(kFirstCoarse).down;
    const Span read = down.reads(area.rows);
    const int first = area.columns.begin / kLanes, tiles = divide_up(area.columns.size(), kLanes);
    Floats pixels[(2 * kStripRows + 16) * kPitch], made[kStripRows * kPitch];
    for (int i = 0; i < tiles; ++i) {
      const Tile tile{read, stretch(first + i, kLanes, {0, images.width})};
      load_tile<kColours>(images, n, tile, pixels + i, kSideBySide);
    }
    Prefetcher prefetcher = ahead_of({read, area.columns}, images, n);
    filter_lines<kPitch>(down, {pixels, read, kPitch},
                         {made + area.rows.begin % kStripRows * kPitch, area.rows, kPitch},
                         prefetcher);
    const Span vectors = strip.vectors_of(area.rows);
    for (int i = 0; i < tiles; ++i) {
      const Lines target = strip.lines(stretch(first + i, kLanes, area.columns), vectors.begin);
      for (int k = 0; k < vectors.size(); ++k) {
        prefetcher.step();
        const int line = (vectors.begin + k) * kLanes % (kStripRows * kColours);
        transpose_square(made + line * kSideBySide + i, kSideBySide, target.data + k, target.pitch,
                         target.span.size());
      }
    }
  }

  // Aims at the pixels that `shrink_down` reads a little after these, in this strip or the next.
  static Prefetcher ahead_of(Tile pixels, const Images& images, int64_t n) {
    constexpr int kAhead = 32 * kSideBySide;
    const int x = pixels.columns.begin + kAhead, width = round_up(images.width, kLanes);
    const int top = x < width ? pixels.rows.begin : pixels.rows.end;
    const Span rows = Span{top, top + pixels.rows.size()} & Span{0, images.height};
    Prefetcher prefetcher;
    if (!rows.empty()) prefetcher.aim_at_columns(images, n, x % width, rows);
    return prefetcher;
  }

  // Makes `area` of `target` by the filters of `level`, or adds to it by their transposes.
  template <bool kTransposed>
  void filter(int level, const Plane<kColours>& source, const Plane<kColours>& target, Tile area,
              int threads) const {
    const BandPair bands = kTransposed ? filters_.unmaking(level) : filters_.making(level);
    if (target.size() * kLanes < 1 << 16) threads = 1;
    run_tasks(divide_up(area.columns.size(), kLanes), threads, [&] {
      return [&](int task) {
        const int x = area.columns.begin + task * kLanes;
        Halfway<kColours> read, made;
        for (int band = area.rows.begin / kTileRows; band * kTileRows < area.rows.end; ++band) {
          const Tile tile{stretch(band, kTileRows, area.rows), Span{x, x + kLanes} & area.columns};
          if (!matters(pixels_under(kTransposed ? source_level(level) : level, tile))) continue;
          const Lines rows = read.read(source, bands, tile);
          filter_lines<kColours>(bands.down, rows, made.start(tile.rows));
          made.template write<kTransposed>(target, tile);
        }
      };
    });
  }

  Shape shape_;
  ImageFilters filters_;
  const Survey& survey_;
  int reach_ = 0;  // in pixels: no result depends on the image from further away
  Plane<kColours> planes_[kMostBlurLevels];
  std::unique_ptr<Floats[]> memory_;
  int64_t used_ = 0, capacity_ = 0;
};

}  // namespace fov::FOV_ISA
