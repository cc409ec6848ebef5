// R-Blur forward. The pass across reads the image one float at a time and broadcasts it to the
// lanes, so it serves both wedges with the strides swapped, and needs no transposed copy.
#include "cpu/noise.h"
#include "cpu/strip.h"

namespace fov::FOV_ISA {
namespace {

// The noisy image and its mean as float planes, with a margin for the last block to run into.
class Planes {
 public:
  explicit Planes(Shape shape)
      // An odd number of cache lines keeps the rows of a column in different cache sets.
      : pitch_((divide_up(shape.width + kBlock, 16) | 1) * 16),
        rows_(shape.height + kBlock),
        storage_(allocate_vectors(kPlanes * rows_ * pitch_ / kLanes)) {
    for (int plane = 0; plane < kPlanes; ++plane) {
      for (int y = 0; y < rows_; ++y) {
        const int first = y < shape.height ? round_up(shape.width, kLanes) : 0;
        for (int x = first; x < pitch_; x += kLanes) store(row(plane, y) + x, Floats{});
      }
    }
  }

  int64_t pitch() const { return pitch_; }

  float* row(int plane, int y) const {
    return reinterpret_cast<float*>(storage_.get()) + (plane * rows_ + y) * pitch_;
  }

  void fill(const RBlurJob& job, int64_t n, Span rows) const {
    with_image(job.input, n, [&](auto image) {
      float* const first = row(0, 0);
      const int64_t pitch = pitch_, plane_size = rows_ * pitch_;
      read_noisy(image, job.noise, n, rows, [&](int y, int x, int, const auto& colours) {
        float* target = first + y * pitch + x;
        FOV_UNROLL
        for (int c = 0; c < 3; ++c) store(target + c * plane_size, colours[c]);
        const Floats mean = (colours[0] + colours[1] + colours[2]) * (1.0f / 3);
        store(target + kMeanPlane * plane_size, image.colours() == 3 ? mean : colours[0]);
      });
    });
  }

 private:
  int64_t pitch_, rows_;
  std::unique_ptr<Floats[]> storage_;
};

class StripBlur {
 public:
  StripBlur(const RBlurJob& job, int64_t n, const Gaze& gaze, const Wedge& wedge,
            const Planes& planes)
      : job_(job),
        n_(n),
        gaze_(gaze),
        wedge_(wedge),
        planes_(planes),
        track_(wedge.positions.size, job.retina.radius),
        length_(round_up(wedge.positions.size, kStep)),
        results_(kPlanes * length_) {}

  void operator()(int strip) {
    const Span lines = strip_lines(wedge_, strip), span = wedge_.span(lines);
    if (span.empty()) return;
    find_gaussians(job_, gaze_, wedge_, lines, gaussians_);
    for_each_plane(job_, [&](int plane, int pathway) {
      const Gaussians& gaussians = gaussians_[pathway];
      if (plane == kMeanPlane || plane == 0) {
        band_.build(wedge_, lines, gaussians.reach, job_.retina.radius,
                    [&](int) { return gaussians.falloffs; });
      }
      const Span padded = span.widened(gaussians.reach);
      if (wedge_.of_rows) {
        blur_across<true>(plane, padded & wedge_.positions.all());
      } else {
        blur_across<false>(plane, padded & wedge_.positions.all());
      }
      track_.reflect_margins(padded, wedge_.positions.size);
      blur_along(plane, gaussians, span);
    });
    with_image(job_.output, n_, [&](auto output) {
      wedge_.of_rows ? store_rows(output, lines, span) : store_columns(output, lines, span);
    });
  }

 private:
  // Indexed from the start of the strip's span.
  Floats* results(int plane) { return &results_[plane * length_]; }

  template <bool kOfRows>
  __attribute__((noinline)) void blur_across(int plane, Span span) {
    const int64_t line_stride = kOfRows ? planes_.pitch() : 1;
    const int64_t position_stride = kOfRows ? 1 : planes_.pitch();
    const float* first = planes_.row(plane, 0) + band_.sources().begin * line_stride;
    for (int position = span.begin; position < span.end; position += kBlock) {
      Floats sums[kBlock] = {};
      band_.across(band_.sources(), first + position * position_stride, line_stride,
                   position_stride, sums);
      Floats* target = &track_[position];
      FOV_UNROLL
      for (int i = 0; i < kBlock; ++i) target[i] = sums[i];
    }
  }

  __attribute__((noinline)) void blur_along(int plane, const Gaussians& gaussians, Span span) {
    Floats* target = results(plane);
    const Floats* grey = results(kMeanPlane);  // stays zero without desaturation
    for (int offset = 0; offset < span.size(); offset += kBlock) {
      Floats sums[kBlock];
      track_.along(gaussians, span.begin + offset, sums);
      FOV_UNROLL
      for (int i = 0; i < kBlock; ++i) {
        target[offset + i] = plane == kMeanPlane ? sums[i] : sums[i] + grey[offset + i];
      }
    }
  }

  // Spills over the diagonals, where the rows, which come second, overwrite it.
  template <class T>
  void store_columns(Image<T> output, Span columns, Span rows) {
    const Floats *red = results(0), *green = results(1), *blue = results(2);
    for (int i = 0; i < rows.size(); ++i) {
      store_pixels(output, rows.begin + i, columns.begin, columns.size(),
                   {red[i], green[i], blue[i]});
    }
  }

  template <class T>
  void store_rows(Image<T> output, Span rows, Span columns) {
    // Each colour is transposed into the plane that was last vacated.
    const int64_t length = length_;
    const float* transposed[3];
    for (int c = 0; c < 3; ++c) {
      const Floats* source = results(c);
      Floats* target = c == 0 ? &track_[0] : results(c - 1);
      transposed[c] = reinterpret_cast<const float*>(target);
      for (int offset = 0; offset < columns.size(); offset += kLanes) {
        Floats tile[kLanes];
        FOV_UNROLL
        for (int i = 0; i < kLanes; ++i) tile[i] = source[offset + i];
        transpose(tile);
        FOV_UNROLL
        for (int i = 0; i < kLanes; ++i) target[(i * length + offset) / kLanes] = tile[i];
      }
    }
    for (int y = rows.begin; y < rows.end; ++y) {
      const Span owned = wedge_.span({y, y + 1});
      const int count = lesser(owned.size(), kLanes);
      for (int next = owned.begin; next < owned.end; next += kLanes) {
        const int x = lesser(next, owned.end - count);  // the last run steps back to be whole
        const int64_t at = (y - rows.begin) * length + x - columns.begin;
        store_pixels(output, y, x, count,
                     {load<Floats>(transposed[0] + at), load<Floats>(transposed[1] + at),
                      load<Floats>(transposed[2] + at)});
      }
    }
  }

  const RBlurJob& job_;
  const int64_t n_;
  const Gaze gaze_;
  const Wedge wedge_;
  const Planes& planes_;
  Gaussians gaussians_[kPathways];
  Band band_;
  Track track_;
  const int length_;
  std::vector<Floats> results_;
};

class ImageBlur {
 public:
  ImageBlur(const RBlurJob& job, int threads) : job_(job), threads_(threads), planes_(job.input) {}

  void operator()(int64_t n) const {
    const Shape shape = job_.input;
    for_each_band(1, shape.height, shape.width, threads_, [&](int64_t, Span rows) {
      planes_.fill(job_, n, rows);
      copy_alpha(job_.input, job_.output, n, rows);
    });
    const Gaze gaze = job_.gaze(n);
    for (const bool of_rows : {false, true}) {
      const Wedge wedge = gaze.wedge(of_rows, shape);
      run_tasks(divide_up(wedge.lines.size, kLanes), threads_,
                [&] { return StripBlur(job_, n, gaze, wedge, planes_); });
    }
  }

 private:
  const RBlurJob& job_;
  const int threads_;
  Planes planes_;
};

}  // namespace

void rblur(const RBlurJob& job) { for_each_image<ImageBlur>(job); }

}  // namespace fov::FOV_ISA
