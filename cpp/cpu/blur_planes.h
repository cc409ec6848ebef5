// How the coarse levels of the variable blur are stored and filtered.
//
// Most filters run across lines of vectors, so that their weights are scalars. A plane therefore
// has a line for each of its columns, in which the colours of one row follow those of the last.
// Reading a tile filters those lines, transposes the results into rows, and filters them.
#pragma once

#include "cpu/blur_bands.h"
#include "cpu/blur_tiles.h"

namespace fov::FOV_ISA {

// A filter on each axis.
struct BandPair {
  const PairedBand &down, &across;

  Tile reads(Tile tile) const { return {down.reads(tile.rows), across.reads(tile.columns)}; }
};

// The filters of images of one size.
struct ImageFilters {
  std::shared_ptr<AxisFilters> down, across;

  BandPair making(int level) const {
    return {down->making(level).forward, across->making(level).forward};
  }
  BandPair unmaking(int level) const {
    return {down->making(level).transposed, across->making(level).transposed};
  }
  BandPair expanding(int level) const {
    return {down->expanding(level).forward, across->expanding(level).forward};
  }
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

// `Halfway::expand` reads up to this many floats past those that it needs.
constexpr int kExpandedAtOnce = 8;

// A thread's scratch for a tile that is filtered one way and not yet the other.
template <int kColours>
class Halfway {
 public:
  // The rows of `plane` that the tile reads, each filtered across.
  Lines read(const Plane<kColours>& plane, BandPair bands, Tile tile) {
    const Span rows = bands.down.reads(tile.rows) & plane.rows;
    if (rows.empty()) return {rows_, {0, 0}, kColours};
    const Span vectors = plane.vectors_of(rows);
    for_each_block(vectors.size(), [&](int first, int count) {
      filter_some(bands.across, plane.lines(plane.columns, vectors.begin + first),
                  {columns_, tile.columns, kMostVectors}, count);
      for (int i = 0; i < count; ++i) {
        transpose_square(columns_ + i, kMostVectors, rows_ + (first + i) * kLanes, 1);
      }
    });
    return {rows_ + rows.begin * kColours % kLanes, rows, kColours};
  }

  // The same as `read`, for a filter that expands. A tile then has so few samples that weighing
  // each into all the lanes costs less than a transposition.
  Lines expand(const Plane<kColours>& plane, const TiledBand& across, Span rows, int x) {
    const Span samples = across.reads(x);
    const Lines lines = plane.lines(samples, plane.vectors_of(rows).begin);
    const float* top = reinterpret_cast<const float*>(lines.data) + rows.begin * kColours % kLanes;
    for (int first = 0; first < rows.size() * kColours; first += kExpandedAtOnce) {
      const float *column = top + first, *weights = across.weights(x);
      Floats sums[kExpandedAtOnce] = {};
      for (int left = samples.size(); left > 0; --left) {
        const Floats weight = load<Floats>(weights);
        FOV_UNROLL
        for (int i = 0; i < kExpandedAtOnce; ++i) sums[i] += column[i] * weight;
        column += lines.pitch * kLanes, weights += kLanes;
      }
      FOV_UNROLL
      for (int i = 0; i < kExpandedAtOnce; ++i) rows_[first + i] = sums[i];
    }
    return {rows_, rows, kColours};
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

  // The adjoint of `read`: adds rows that lie at these `columns` to an `area` of the plane.
  void spread(const Plane<kColours>& plane, const PairedBand& across, Span columns, Tile area) {
    const Span vectors = plane.vectors_of(area.rows);
    for_each_block(vectors.size(), [&](int first, int count) {
      for (int i = 0; i < count; ++i) {
        transpose_square(rows_ + (first + i) * kLanes, 1, columns_ + i, kMostVectors);
      }
      filter_some<true>(across, {columns_, columns, kMostVectors},
                        plane.lines(area.columns, vectors.begin + first), count);
    });
  }

 private:
  // A tile reads under two rows for each of its own, and a filter's width.
  Floats rows_[(2 * kTileRows + 16) * kColours + 2 * kLanes], columns_[kLanes * kMostVectors];
};

}  // namespace fov::FOV_ISA
