// R-Blur's two passes over the strips of one wedge. See common/rblur.h for the method.
// Forward goes across and then along; the adjoint, along and then across. Either way the first
// pass reads the image, and leaves transposed planes for the second.
#pragma once

#include <array>

#include "cpu/line_blurs.h"
#include "cpu/line_filter.h"
#include "cpu/prefetcher.h"
#include "cpu/strip.h"

namespace fov::FOV_ISA {

using Filters = std::array<std::unique_ptr<LineFilter>, kPathways>;

// Each thread's scratch, indexed by depth, with margins: a track for each plane, and a spare. It
// starts as zeros, since a block reads past its span and stale bits could be slow denormals.
class Tracks {
 public:
  Tracks(const RBlurJob& job, int threads)
      : margin_(job.retina.radius + 2 * kBlock + kLanes),
        length_(greater(job.input.height, job.input.width) + 2 * margin_),
        values_(std::make_unique<Floats[]>(threads * (kPlanes + 1) * length_)) {}

  Floats* at(int thread, int index) const {
    return values_.get() + (thread * (kPlanes + 1) + index) * length_ + margin_;
  }

 private:
  const int64_t margin_, length_;
  std::unique_ptr<Floats[]> values_;
};

// What the strips of one wedge share.
struct WedgeJob {
  const RBlurJob& job;
  Wedge wedge;
  const Filters& filters;
  const TransposedPlanes& halfway;
  const Tracks& tracks;
  Prefetcher* prefetcher;  // null where threads share the image
};

// One thread's work on strips, in one pass.
class Pass : protected WedgeJob {
 protected:
  Pass(const WedgeJob& shared, int thread, bool across)
      : WedgeJob(shared), across_(across), radius_(job.retina.radius), thread_(thread) {}

  Strip strip_at(int index) const { return Strip(job.input, wedge.of_rows == across_, index); }

  Floats* track(int index) const { return tracks.at(thread_, index); }

  // The depths that come within `margin` positions of the wedge. Across the lines there is a span
  // on either side of the fixation, unless they would share a tile.
  std::array<Span, 2> near_wedge(const Strip& strip, int margin) const {
    // On so small an image, loops of varying length cost more than they save.
    if (greater(job.input.height, job.input.width) <= 2 * kLanes) return {strip.depths, Span{0, 0}};
    if (!across_) return {wedge.span(strip.lanes, margin), Span{0, 0}};
    const Span gap = wedge.lines_short_of(strip.lanes, margin) & strip.depths;
    const Span before{0, gap.begin}, after{gap.end, strip.depths.end};
    const bool meet = !after.empty() && in_tiles(after).begin < in_tiles(before).end;
    if (gap.empty() || meet) return {strip.depths, {}};
    return {before, after};
  }

  // The depths that `blur` reads, for results on `span`.
  Span sources(const Strip& strip, Span span) const {
    return span.widened(round_up(radius_, 2)) & strip.depths;
  }

  void blur(const Strip& strip, int plane, Floats* source, Span span, Floats* target) const {
    const Span padded = span.widened(round_up(radius_, 2));
    reflect_margins(source, padded, strip.depths.end);
    clear(source, {greater(padded.end, strip.depths.end), padded.end + kBlock});
    const LineFilter& filter = *filters[pathway_of(plane)];
    if (across_) {
      filter.across(source, span, target);
    } else {
      filter.along(strip.index, source, span, target);
    }
  }

  // Has the pixels of a strip, within `margin` of the wedge, fetched during the next blurs.
  void prefetch(const Images& images, int64_t n, const Strip& strip, int margin) const {
    if (!prefetcher || strip.lanes.empty()) return;
    if (!strip.vertical) return prefetcher->aim_at_rows(images, n, strip.lanes);
    const auto [first, last] = near_wedge(strip, margin);
    const Span rows = first.empty() ? last : last.empty() ? first : strip.depths;
    if (!rows.empty()) prefetcher->aim_at_columns(images, n, strip.lanes.begin, rows);
  }

  FOV_INLINE Floats border_factors(const Strip& strip) const {
    const Ints indices = lane_indices() + strip.lanes.begin;
    const int last = (across_ ? wedge.positions : wedge.lines).size - 1;
    return (indices == 0) | (indices == last) ? broadcast(2) : broadcast(1);
  }

  const bool across_;
  const int radius_;

 private:
  const int thread_;
};

template <bool kAdjoint>
class FirstPass : Pass {
 public:
  static constexpr bool kAcross = !kAdjoint;

  FirstPass(const WedgeJob& shared, int thread, const Images& source, int64_t n)
      : Pass(shared, thread, kAcross), source_(source), n_(n) {}

  void operator()(int index) const {
    const Strip strip = strip_at(index);
    Floats* const results = track(kPlanes);
    prefetch(source_, n_, strip_at(index + 1), 2 * radius_);
    for (const Span span : near_wedge(strip, radius_)) {
      if (span.empty()) continue;
      with_image(source_, n_, [&](auto image) { load(image, strip, sources(strip, span)); });
      for (int plane = 0; plane < kPlanes; ++plane) {
        if (!uses_plane(job, plane)) continue;
        if (prefetcher) halfway.aim(*prefetcher, strip, plane, span);
        blur(strip, plane, track(plane), span, results);
        clear(results, {in_tiles(span).begin, span.begin});
        clear(results, {span.end, in_tiles(span).end});
        halfway.write(strip, plane, results, span);
      }
    }
  }

 private:
  template <class T>
  __attribute__((noinline)) void load(Image<T> image, const Strip strip, Span span) const {
    const Wedge wedge = this->wedge;
    Floats* const planes[] = {track(0), track(1), track(2), track(3)};
    const float share = 1.0f / image.colours();
    Ints extents{};
    const Floats lane_factors = border_factors(strip);
    if constexpr (kAdjoint) {
      for (int lane = 0; lane < kLanes; ++lane)
        extents[lane] = wedge.extent(strip.lanes.begin + lane);
      for (Floats* plane : planes) clear(plane, span);
      span = span & wedge.span(strip.lanes);
    }
    span = in_tiles(span);
    for (int first = span.begin; first < span.end; first += kLanes) {
      strip.load_tile(image, first, planes);
      for (int depth = first; depth < first + kLanes; ++depth) {
        if constexpr (kAdjoint) {
          const Floats factors = lane_factors * border_factor(depth, strip.depths.end);
          const Ints owned = wedge.positions.distance(depth) <= extents;
          FOV_UNROLL
          for (int c = 0; c < 3; ++c)
            planes[c][depth] = owned ? planes[c][depth] * factors : Floats{};
        }
        planes[kMeanPlane][depth] =
            (planes[0][depth] + planes[1][depth] + planes[2][depth]) * share;
      }
    }
  }

  const Images& source_;
  const int64_t n_;
};

// The wedge of columns must go before that of rows, which finishes the image.
template <bool kAdjoint>
class SecondPass : Pass {
 public:
  static constexpr bool kAcross = kAdjoint;

  // In the adjoint the wedges overlap, and `columns` keeps the first one's share.
  SecondPass(const WedgeJob& shared, int thread, const TransposedPlanes& columns, int64_t n)
      : Pass(shared, thread, kAcross), columns_(columns), n_(n) {}

  void operator()(int index) const {
    const Strip strip = strip_at(index);
    const auto spans = near_wedge(strip, result_margin(false, kAdjoint, radius_));
    const Span stored = in_tiles(kAdjoint ? strip.depths : spans[0]);
    if (stored.empty()) return;
    prefetch(job.output, n_, strip, kAdjoint ? kMaxSide : 0);
    const auto written = near_wedge(strip, radius_);
    for (int plane = 0; plane < kPlanes; ++plane) {
      Floats* const results = track(plane);
      int done = stored.begin;
      for (const Span span : spans) {
        if (span.empty() || !uses_plane(job, plane)) continue;
        clear(results, {done, span.begin});
        blur(strip, plane, fetch(strip, plane, written, sources(strip, span)), span, results);
        done = span.end;
      }
      clear(results, {done, stored.end});
    }
    with_image(job.output, n_, [&](auto output) {
      if constexpr (kAdjoint) {
        wedge.of_rows ? store_sum(output, strip) : keep_share(strip);
      } else {
        wedge.of_rows ? store_rows(output, strip, stored) : store_columns(output, strip, spans[0]);
      }
    });
  }

 private:
  // What the first pass wrote of `span`, and of a block beyond it, with zeros between.
  Floats* fetch(const Strip& strip, int plane, std::array<Span, 2> parts, Span span) const {
    Floats* const target = halfway.read(strip, plane);
    span.end = lesser(span.end + kBlock, strip.depths.end);
    int done = span.begin;
    for (Span written : parts) {
      written = in_tiles(written) & span;
      if (written.empty()) continue;
      clear(target, {done, written.begin});
      done = written.end;
    }
    clear(target, {done, span.end});
    return target;
  }

  // Adds the grey pathway to the colours of a tile, and turns its lanes into columns.
  FOV_INLINE void blend_rows(int depth, Floats (&tiles)[3][kLanes]) const {
    const Floats* const grey = track(kMeanPlane) + depth;
    for (int c = 0; c < 3; ++c) {
      const Floats* const colour = track(c) + depth;
      Floats tile[kLanes];
      FOV_UNROLL
      for (int i = 0; i < kLanes; ++i) tile[i] = colour[i] + grey[i];
      transpose_tile(tile, tiles[c]);
    }
  }

  // Spills over the diagonals, where the rows overwrite it.
  template <class T>
  __attribute__((noinline)) void store_columns(Image<T> output, const Strip strip,
                                               Span rows) const {
    const Floats *red = track(0), *green = track(1), *blue = track(2), *grey = track(kMeanPlane);
    for (int y = rows.begin; y < rows.end; ++y) {
      store_pixels(output, y, strip.lanes.begin, strip.lanes.size(),
                   {red[y] + grey[y], green[y] + grey[y], blue[y] + grey[y]});
    }
  }

  template <class T>
  __attribute__((noinline)) void store_rows(Image<T> output, const Strip strip,
                                            Span columns) const {
    Span owned[kLanes];
    for (int i = 0; i < kLanes; ++i) {
      owned[i] = wedge.positions.within(wedge.extent(strip.lanes.begin + i));
    }
    for (int x = columns.begin; x < columns.end; x += kLanes) {
      Floats tiles[3][kLanes];
      blend_rows(x, tiles);
      const int width = lesser(output.width - x, kLanes);
      for (int i = 0; i < strip.lanes.size(); ++i) {
        Floats pixels[3] = {tiles[0][i], tiles[1][i], tiles[2][i]};
        if (x < owned[i].begin || x + width > owned[i].end) {
          Floats others[3];
          load_pixels(output, strip.lanes.begin + i, x, width, others);
          const Ints xs = lane_indices() + x, own = (xs >= owned[i].begin) & (xs < owned[i].end);
          FOV_UNROLL
          for (int c = 0; c < 3; ++c) pixels[c] = own ? pixels[c] : others[c];
        }
        store_pixels(output, strip.lanes.begin + i, x, width, pixels);
      }
    }
  }

  void keep_share(const Strip& strip) const {
    const Floats* const grey = track(kMeanPlane);
    for (int c = 0; c < 3; ++c) {
      Floats* const colour = track(c);
      for (int x = 0; x < strip.depths.end; ++x) colour[x] += grey[x];
      columns_.write(strip, c, colour, strip.depths);
    }
  }

  template <class T>
  __attribute__((noinline)) void store_sum(Image<T> output, const Strip strip) const {
    const Floats* const own[] = {track(0), track(1), track(2), track(3)};
    const Floats* const other[] = {columns_.read(strip, 0), columns_.read(strip, 1),
                                   columns_.read(strip, 2)};
    const Floats lane_factors = 1.0f / border_factors(strip);
    for (int y = 0; y < output.height; ++y) {
      const Floats factors = lane_factors * (1 / border_factor(y, output.height));
      Floats pixels[3];
      FOV_UNROLL
      for (int c = 0; c < 3; ++c)
        pixels[c] = (own[c][y] + own[kMeanPlane][y] + other[c][y]) * factors;
      store_pixels(output, y, strip.lanes.begin, strip.lanes.size(), pixels);
    }
  }

  const TransposedPlanes& columns_;
  const int64_t n_;
};

}  // namespace fov::FOV_ISA
