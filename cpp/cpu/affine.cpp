// A view's row reads a straight line, which lies on the image for one span. The views turn little,
// so that span is made of runs of adjacent pixels, and one move copies each.
#include "common/affine.h"

#include "cpu/warps.h"

namespace fov::FOV_ISA {
namespace {

// The offsets of the pixels that a view's rows read.
class RowOffsets {
 public:
  RowOffsets(const Affine& view, const Layout& source)
      : view_(view), source_(source), offsets_(source.width + 2 * kLanes) {
    for (int x = 0; x < source.width; x += kLanes) {
      column_terms_.push_back(view.column_terms(to_floats(lane_indices() + x)));
    }
  }

  // Returns the span that lies on the image.
  Span find(int y) {
    const Affine view = view_;
    const Layout source = source_;
    const Affine::Terms<float> row = view.row_terms(y);
    int* const offsets = offsets_.data() + kLanes;
    Span span{source.width, 0};
    int x = 0;
    for (const Affine::Terms<Floats>& column : column_terms_) {
      const Affine::Terms<Floats> place = view.places(column, row);
      const Bits down = nearest_index(place.y), across = nearest_index(place.x);
      const Ints inside = (down < static_cast<uint32_t>(source.height)) &
                          (across < static_cast<uint32_t>(source.width));
      store(offsets + x, down * source.row_stride + across * source.column_stride);
      if (const uint32_t lanes = lane_bits(inside); lanes != 0) {
        span = {lesser(span.begin, x + __builtin_ctz(lanes)), x + 32 - __builtin_clz(lanes)};
      }
      x += kLanes;
    }
    return span_within(span.begin, greater(span.begin, span.end), {0, source.width});
  }

  const int* data() const { return offsets_.data() + kLanes; }

 private:
  // As round_to_whole. What is negative or huge stays so, as an unsigned number.
  static FOV_INLINE Bits nearest_index(Floats place) {
    return bit_cast<Bits>(place + 0x1.8p23f) - bit_cast<uint32_t>(0x1.8p23f);
  }

  const Affine view_;
  const Layout source_;
  std::vector<Affine::Terms<Floats>> column_terms_;
  std::vector<int> offsets_;  // with a vector to spare on each side
};

constexpr int kRun = 8;  // the most pixels in a run

// Calls function(x), in order, wherever pixel x does not read the right neighbour of what the one
// before reads, and at every kRun-th pixel.
template <class Function>
FOV_INLINE void for_each_run_start(const int* offsets, Span span, int step, Function function) {
  for (int first = span.begin; first < span.end; first += 64) {
    const int count = lesser(span.end - first, 64);
    uint64_t starts = 0x0101010101010101;
    for (int i = 0; i < count; i += kLanes) {
      const int* const next = offsets + first + i;
      starts |= uint64_t{lane_bits(load<Ints>(next) != load<Ints>(next - 1) + step)} << i;
    }
    for (starts &= ~uint64_t{0} >> (64 - count); starts != 0; starts &= starts - 1) {
      function(first + __builtin_ctzll(starts));
    }
  }
}

template <int kCount, class T>
FOV_INLINE void move_elements(T* target, const T* source) {
  memcpy(static_cast<void*>(target), source, kCount * sizeof(T));
}

constexpr int kCachedPixels = 1 << 17;

// A slanting line changes rows too often for the hardware to foresee the next ones.
template <class T>
FOV_INLINE void prefetch_below(const Image<T> source, const int* offsets, Span span) {
  const T* const below = source.data + int64_t{3} * source.row_stride;
  for (int c = 0; c < (source.column_stride == 1 ? source.channels : 1); ++c) {
    for (int x = span.begin; x < span.end; x += kRun) {
      __builtin_prefetch(below + c * source.channel_stride + offsets[x], 0, 2);
    }
  }
}

// Moves that overlap wait on each other while their line is still on its way from memory.
template <class T>
FOV_INLINE void prefetch_row(const Image<T> output, int y) {
  for (int c = 0; c < (output.column_stride == 1 ? output.channels : 1); ++c) {
    for (int i = 0; i < output.row_stride; i += 64 / sizeof(T)) {
      __builtin_prefetch(&output.at(c, y, 0) + i, 1);
    }
  }
}

template <class T>
FOV_INLINE void copy_row(const Image<T> source, RowOffsets& finder, const Image<T> output, int y) {
  const Span inside = finder.find(y);
  const int* const offsets = finder.data();
  for (const Span black : {Span{0, inside.begin}, Span{inside.end, output.width}}) {
    if (black.empty()) continue;
    for (int c = 0; c < (output.column_stride == 1 ? output.channels : 1); ++c) {
      std::fill_n(&output.at(c, y, black.begin), black.size() * output.column_stride, T{});
    }
  }
  if (inside.empty()) return;
  if (source.pixels() > kCachedPixels) prefetch_below(source, offsets, inside);
  T* const row = &output.at(0, y, 0);
  prefetch_row(output, y + 2);
  // A run's move may reach past it, so runs stop short of the span's end and the image's.
  const int last =
      (source.height - 1) * source.row_stride + (source.width - 1) * source.column_stride;
  const bool room = last - greater(offsets[inside.begin], offsets[inside.end - 1]) >=
                    (source.width + 2 * kRun) * source.column_stride;
  const bool packed = is_packed_rgb(source) && is_packed_rgb(output);
  int x = inside.begin;
  if (room && packed && sizeof(T) == 4) {
    // A float pixel fills a move by itself, with an element more, which the next one overwrites.
    for (; x < inside.end - 1; ++x) move_elements<4>(row + 3 * x, source.data + offsets[x]);
  } else if (room && (packed || (source.column_stride == 1 && output.column_stride == 1))) {
    const int end = x + greater(inside.size() - (packed ? kRun * 4 / 3 : kRun), 0);
    for_each_run_start(offsets, {x, end}, source.column_stride, [&](int start) FOV_ALWAYS {
      const T* const from = source.data + offsets[start];
      if (packed) return move_elements<4 * kRun>(row + 3 * start, from);
      for (int c = 0; c < output.channels; ++c) {
        move_elements<kRun>(row + c * output.channel_stride + start,
                            from + c * source.channel_stride);
      }
    });
    x = end;
  }
  for (; x < inside.end; ++x) {
    const T* const pixel = source.data + offsets[x];
    for (int c = 0; c < output.channels; ++c) {
      row[c * output.channel_stride + x * output.column_stride] = pixel[c * source.channel_stride];
    }
  }
}

}  // namespace

void affine_views(const AffineJob& job) {
  const Layout input = job.input;
  const int64_t extent =
      int64_t{input.height} * input.row_stride + int64_t{input.width} * input.column_stride;
  if (extent > INT32_MAX) return warp_images(job);
  const int threads = threads_for(job.count * input.pixels(), kResampledPerThread);
  for_each_band(job.count, input.height, input.width, threads, [&](int64_t n, Span rows) {
    RowOffsets offsets(job.sampler(n), input);
    with_image(job.input, n, [&](auto source) {
      const auto output = job.output.image<typename decltype(source)::Element>(n);
      with_known_layout(source, output, [&](auto from, auto to) FOV_ALWAYS {
        for (int y = rows.begin; y < rows.end; ++y) copy_row(from, offsets, to, y);
      });
    });
  });
}

void affine_views_adjoint(const AffineJob& job) { warp_gradients(job); }

}  // namespace fov::FOV_ISA
