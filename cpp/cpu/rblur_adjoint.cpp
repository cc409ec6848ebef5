// The adjoint of R-Blur: for each wedge, mask the gradient, blur along, then gather across.
#include <algorithm>

#include "cpu/strip.h"

namespace fov::FOV_ISA {
namespace {

FOV_INLINE Span aligned(Span span) {
  return span.empty() ? Span{0, 0} : Span{span.begin / kStep * kStep, round_up(span.end, kStep)};
}

FOV_INLINE Floats border_factors(int first, int size) {
  const Ints indices = lane_indices() + first;
  return (indices == 0) | (indices == size - 1) ? broadcast(2) : broadcast(1);
}

// Planes of an image as strips: [strip][plane][position][lane].
class Strips {
 public:
  Strips(Shape shape, int planes)
      : planes_(planes),
        values_(allocate_vectors(int64_t{planes} * round_up(shape.height, kStep) *
                                 round_up(shape.width, kStep) / kLanes)) {}

  Floats* at(const Wedge& wedge, int64_t strip, int plane) const {
    return &values_[(strip * planes_ + plane) * round_up(wedge.positions.size, kStep)];
  }

 private:
  int planes_;
  std::unique_ptr<Floats[]> values_;
};

// What the pass along leaves of one pathway on one strip.
struct Spread {
  Floats falloffs;
  int reach;
  Span span;  // aligned; zero elsewhere, and not written
};

struct Context {
  const RBlurJob& job;
  int64_t n;
  Gaze gaze;
  Wedge wedge;
  const Strips& blurred;
  std::vector<Spread> (&spreads)[kPathways];
};

class AlongStrip : Context {
 public:
  explicit AlongStrip(const Context& context)
      : Context(context),
        tracks_(kPlanes, Track(wedge.positions.size, 2 * job.retina.radius + 2)) {}

  void operator()(int strip) {
    const Span lines = strip_lines(wedge, strip), owned = wedge.span(lines);
    find_gaussians(job, gaze, wedge, lines, gaussians_);
    for (const int pathway : {kColour, kGrey}) {
      const Gaussians& gaussians = gaussians_[pathway];
      const Span span = owned.empty() ? owned : owned.widened(gaussians.reach);
      spreads[pathway][strip] = {gaussians.falloffs, gaussians.reach,
                                 aligned(span & wedge.positions.all())};
    }
    if (owned.empty()) return;
    with_image(job.input, n, [&](auto gradient) { load_masked(gradient, lines, aligned(owned)); });
    for_each_plane(job, [&](int plane, int pathway) {
      blur_along(tracks_[plane], gaussians_[pathway], aligned(owned), spreads[pathway][strip].span,
                 blurred.at(wedge, strip, plane));
    });
  }

 private:
  template <class T>
  void load_masked(Image<T> gradient, Span lines, Span span) {
    const Wedge wedge = this->wedge;
    Ints extents{};
    for (int lane = 0; lane < kLanes; ++lane) {
      extents[lane] = lane < lines.size() ? wedge.extent(lines.begin + lane) : -1;
    }
    const Floats line_factors = border_factors(lines.begin, wedge.lines.size);
    const float share = 1.0f / gradient.colours();
    Floats* targets[kPlanes];
    for (int plane = 0; plane < kPlanes; ++plane) targets[plane] = &tracks_[plane][0];

    for (int first = span.begin; first < span.end; first += kLanes) {
      const int top = wedge.of_rows ? lines.begin : first, x = wedge.of_rows ? first : lines.begin;
      Floats tiles[3][kLanes];
      for (int i = 0; i < kLanes; ++i) {
        const int count = top + i < gradient.height ? lesser(gradient.width - x, kLanes) : 0;
        Floats colours[3];
        load_pixels(gradient, top + i, x, count, colours);
        FOV_UNROLL
        for (int c = 0; c < 3; ++c) tiles[c][i] = colours[c];
      }
      for (int c = 0; c < 3 && wedge.of_rows; ++c) transpose(tiles[c]);
      for (int i = 0; i < kLanes; ++i) {
        const int position = first + i;
        const Floats factors = line_factors * border_factor(position, wedge.positions.size);
        const Ints owned = wedge.positions.distance(position) <= extents;
        Floats sum{};
        FOV_UNROLL
        for (int c = 0; c < 3; ++c) {
          sum += targets[c][position] = owned ? tiles[c][i] * factors : Floats{};
        }
        targets[kMeanPlane][position] = sum * share;
      }
    }
  }

  __attribute__((noinline)) void blur_along(Track& track, const Gaussians& gaussians, Span loaded,
                                            Span span, Floats* target) const {
    const Span padded = span.widened(gaussians.reach);
    std::fill(&track[padded.begin], &track[loaded.begin], Floats{});
    std::fill(&track[loaded.end], &track[padded.end], Floats{});
    track.reflect_margins(padded, wedge.positions.size);
    for (int position = span.begin; position < span.end; position += kBlock) {
      Floats sums[kBlock];
      track.along(gaussians, position, sums);
      FOV_UNROLL
      for (int i = 0; i < kBlock; ++i) target[position + i] = sums[i];
    }
  }

  Gaussians gaussians_[kPathways];
  std::vector<Track> tracks_;
};

// The columns come first and leave their share in `columns`; the rows add it to theirs and store.
class AcrossStrip : Context {
 public:
  AcrossStrip(const Context& context, const Strips& columns)
      : Context(context),
        columns_(columns),
        length_(round_up(wedge.positions.size, kStep)),
        results_(kPlanes * length_) {}

  void operator()(int strip) {
    const Span lines = strip_lines(wedge, strip);
    for_each_plane(job, [&](int plane, int pathway) {
      const std::vector<Spread>& sources = spreads[pathway];
      if (plane == kMeanPlane || plane == 0) {
        band_.build(wedge, lines, job.retina.radius, job.retina.radius, [&](int source) {
          return broadcast(sources[source / kLanes].falloffs[source % kLanes]);
        });
      }
      const bool keep = wedge.of_rows || plane == kMeanPlane;
      gather(plane, lines, sources, keep ? results(plane) : columns_.at(wedge, strip, plane));
    });
    if (!wedge.of_rows) return;
    with_image(job.output, n, [&](auto output) { store_rows(output, lines); });
    copy_alpha(job.input, job.output, n, lines);
  }

 private:
  struct Source {
    Span lines, span;
    const float* first;  // of those lines, at position 0
  };

  Floats* results(int plane) { return &results_[plane * length_]; }

  __attribute__((noinline)) void gather(int plane, Span lines, const std::vector<Spread>& strips,
                                        Floats* target) {
    sources_.clear();
    for (int strip = band_.sources().begin / kLanes; strip * kLanes < band_.sources().end;
         ++strip) {
      const Span near =
          strip_lines(wedge, strip) & band_.sources() & lines.widened(strips[strip].reach);
      const auto* values = reinterpret_cast<const float*>(blurred.at(wedge, strip, plane));
      if (!near.empty())
        sources_.push_back({near, strips[strip].span, values + near.begin % kLanes});
    }
    const Floats* grey = results(kMeanPlane);  // stays zero without desaturation
    for (int position = 0; position < length_; position += kBlock) {
      Floats sums[kBlock];
      FOV_UNROLL
      for (int i = 0; i < kBlock; ++i)
        sums[i] = plane == kMeanPlane ? Floats{} : grey[position + i];
      for (const Source& source : sources_) {
        if (!source.span.contains(position)) continue;
        band_.across(source.lines, source.first + position * kLanes, 1, kLanes, sums);
      }
      FOV_UNROLL
      for (int i = 0; i < kBlock; ++i) target[position + i] = sums[i];
    }
  }

  template <class T>
  void store_rows(Image<T> output, Span rows) {
    const Wedge other = gaze.wedge(false, output);
    for (int x = 0; x < output.width; x += kLanes) {
      Floats tiles[3][kLanes];
      for (int c = 0; c < 3; ++c) {
        std::copy_n(results(c) + x, kLanes, tiles[c]);
        transpose(tiles[c]);
        if (c >= output.colours()) continue;
        const Floats* share = columns_.at(other, x / kLanes, c) + rows.begin;
        for (int i = 0; i < kLanes; ++i) tiles[c][i] += share[i];
      }
      const Floats column_factors = 1.0f / border_factors(x, output.width);
      for (int i = 0; i < rows.size(); ++i) {
        const int y = rows.begin + i;
        const Floats factors = column_factors * (1 / border_factor(y, output.height));
        store_pixels(output, y, x, lesser(output.width - x, kLanes),
                     {tiles[0][i] * factors, tiles[1][i] * factors, tiles[2][i] * factors});
      }
    }
  }

  const Strips& columns_;
  Band band_;
  std::vector<Source> sources_;
  const int length_;
  std::vector<Floats> results_;
};

class ImageAdjoint {
 public:
  ImageAdjoint(const RBlurJob& job, int threads)
      : job_(job), threads_(threads), blurred_(job.input, kPlanes), columns_(job.input, 3) {}

  void operator()(int64_t n) {
    const Gaze gaze = job_.gaze(n);
    for (const bool of_rows : {false, true}) {
      const Context context{job_, n, gaze, gaze.wedge(of_rows, job_.input), blurred_, spreads_};
      const int strips = divide_up(context.wedge.lines.size, kLanes);
      for (std::vector<Spread>& spreads : spreads_) spreads.resize(strips);
      run_tasks(strips, threads_, [&] { return AlongStrip(context); });
      run_tasks(strips, threads_, [&] { return AcrossStrip(context, columns_); });
    }
  }

 private:
  const RBlurJob& job_;
  const int threads_;
  Strips blurred_, columns_;
  std::vector<Spread> spreads_[kPathways];
};

}  // namespace

void rblur_adjoint(const RBlurJob& job) { for_each_image<ImageAdjoint>(job); }

}  // namespace fov::FOV_ISA
