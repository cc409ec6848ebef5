#include "cpu/point_sampling.h"

namespace fov::FOV_ISA {
namespace {

constexpr int kLength = RowPart::kLength;

template <int kBytes>
using Word = std::conditional_t<
    kBytes == 1, uint8_t,
    std::conditional_t<kBytes == 2, uint16_t, std::conditional_t<kBytes == 4, float, double>>>;

template <class Part, class T, int... kIndex>
FOV_INLINE auto gather(const T* first, const int64_t* offsets,
                       std::integer_sequence<int, kIndex...>) {
  typedef Part Parts __attribute__((vector_size(sizeof...(kIndex) * sizeof(Part))));
  return Parts{load<Part>(first + offsets[kIndex])...};
}

// A vector of scalar loads, from first + offsets[0] and so on. That is as quick as the gather
// instructions, which some CPUs lack and others throttle, and it serves every size of element.
template <class Part, int kCount = kLanes, class T>
FOV_INLINE auto gather(const T* first, const int64_t* offsets) {
  return gather<Part>(first, offsets, std::make_integer_sequence<int, kCount>{});
}

// The offsets of kLanes pixels from an image's first.
FOV_INLINE void find_offsets(const Layout& image, Ints y, Ints x, int64_t* offsets) {
  int32_t rows[kLanes], columns[kLanes];
  store(rows, y), store(columns, x);
  for (int i = 0; i < kLanes; ++i) {
    offsets[i] = int64_t{rows[i]} * image.row_stride + int64_t{columns[i]} * image.column_stride;
  }
}

template <class T>
FOV_INLINE Floats gather_floats(const T* first, const int64_t* offsets) {
  T elements[kLanes];
  store(elements, gather<Word<sizeof(T)>>(first, offsets));
  return load_unscaled(elements);
}

// Two adjacent elements take one load.
template <class T>
FOV_INLINE void gather_pairs(const T* first, const int64_t* offsets, Floats& even, Floats& odd) {
  T low[kLanes], high[kLanes];
  store(low, gather<Word<2 * sizeof(T)>, kLanes / 2>(first, offsets));
  store(high, gather<Word<2 * sizeof(T)>, kLanes / 2>(first, offsets + kLanes / 2));
  even = shuffle(load_unscaled(low), load_unscaled(high), [](int i) { return 2 * i; });
  odd = shuffle(load_unscaled(low), load_unscaled(high), [](int i) { return 2 * i + 1; });
}

// Two RGB pixels of bytes take two loads, which overlap.
FOV_INLINE void gather_packed_bytes(const uint8_t* first, const int64_t* offsets, Floats (&left)[4],
                                    Floats (&right)[4]) {
  const Ints low = bit_cast<Ints>(gather<Word<4>>(first, offsets)),
             high = bit_cast<Ints>(gather<Word<4>>(first + 2, offsets));
  FOV_UNROLL
  for (int c = 0; c < 3; ++c) {
    left[c] = to_floats(low >> 8 * c & 255);
    right[c] = to_floats(high >> 8 * (c + 1) & 255);
  }
}

// The channels at `offsets` from `origin`, and those of the pixels to their right.
template <class T>
FOV_INLINE void gather_neighbours(const Image<T>& image, const T* origin, const int64_t* offsets,
                                  Floats (&left)[4], Floats (&right)[4]) {
  if (image.width > 1 && is_packed_rgb(image)) {
    if constexpr (std::is_same_v<T, uint8_t>)
      return gather_packed_bytes(origin, offsets, left, right);
    gather_pairs(origin, offsets, left[0], left[1]);
    gather_pairs(origin + 2, offsets, left[2], right[0]);
    return gather_pairs(origin + 4, offsets, right[1], right[2]);
  }
  FOV_UNROLL
  for (int c = 0; c < kMaxChannels; ++c) {
    if (c >= image.channels) break;
    const T* const plane = origin + c * image.channel_stride;
    if (image.width > 1 && image.column_stride == 1) {
      gather_pairs(plane, offsets, left[c], right[c]);
    } else {
      left[c] = gather_floats(plane, offsets);
      right[c] = gather_floats(plane + (image.width > 1 ? image.column_stride : 0), offsets);
    }
  }
}

template <class T>
FOV_INLINE void store_sums(const Image<T>& output, int y, int x, int count, Floats (&sums)[4]) {
  if (output.channels == 2) sums[3] = sums[1];  // alpha
  store_channels(output, y, x, count, sums);
}

template <class T>
FOV_INLINE void copy_nearest(const Image<T> source, const Image<T> output, const RowPart& part) {
  int64_t offsets[kLength];
  Ints inside[kLength / kLanes];
  for (int i = 0; i * kLanes < part.count; ++i) {
    const Ints y = truncate(part.rows[i]), x = truncate(part.columns[i]);
    inside[i] = (y >= 0) & (y < source.height) & (x >= 0) & (x < source.width);
    find_offsets(source, inside[i] & y, inside[i] & x, offsets + i * kLanes);
  }
  for (int x = 0; x < part.count; x += kLanes) {
    Floats values[4] = {};
    FOV_UNROLL
    for (int c = 0; c < kMaxChannels; ++c) {
      if (c >= source.channels) break;
      const Floats read = gather_floats(&source.at(c, 0, 0), offsets + x) * to_float(T(1));
      values[c] = inside[x / kLanes] ? read : Floats{};
    }
    store_sums(output, part.y, part.x + x, lesser(part.count - x, kLanes), values);
  }
}

// The two pixels that a point reads along one axis. They always lie on the image: at its edges the
// weights make the zeros, so the gathering needs no tests.
struct Neighbours {
  Ints first;
  Floats weights[2];

  FOV_INLINE Neighbours(Floats place, int size)
      : first(clamped(truncate(place), Ints{}, Ints{} + greater(size - 2, 0))) {
    const Floats offset = place - to_floats(first), zero = {};
    weights[0] = greater(1.0f - greater(offset, -offset), zero);
    weights[1] = size > 1 ? greater(lesser(offset, 2.0f - offset), zero) : zero;
  }
};

// For a later row, which the hardware cannot foresee in such short parts.
template <class T>
FOV_INLINE void prefetch_below(const Image<T>& image, const T* pixel) {
  constexpr int kRowsAhead = 4;
  const int64_t step = image.column_stride == 1 ? image.channel_stride : kLanes;
  FOV_UNROLL
  for (int c = 0; c < 3; ++c)
    __builtin_prefetch(pixel + int64_t{kRowsAhead} * image.row_stride + c * step, 0, 2);
}

template <class T>
FOV_INLINE void interpolate(const Image<T> source, const Image<T> output, const RowPart& part) {
  int64_t offsets[kLength];
  for (int i = 0; i * kLanes < part.count; ++i) {
    find_offsets(source, Neighbours(part.rows[i], source.height).first,
                 Neighbours(part.columns[i], source.width).first, offsets + i * kLanes);
  }
  for (int x = 0; x < part.count; x += kLanes) {
    const Neighbours down(part.rows[x / kLanes], source.height),
        across(part.columns[x / kLanes], source.width);
    prefetch_below(source, source.data + offsets[x]);
    prefetch_below(output, &output.at(0, part.y, part.x + x));
    Floats sums[4] = {};
    FOV_UNROLL
    for (int row = 0; row < 2; ++row) {
      Floats left[4] = {}, right[4] = {};
      gather_neighbours(source, &source.at(0, lesser(row, source.height - 1), 0), offsets + x, left,
                        right);
      const Floats weight = down.weights[row] * to_float(T(1));
      const Floats on_left = weight * across.weights[0], on_right = weight * across.weights[1];
      FOV_UNROLL
      for (int c = 0; c < kMaxChannels; ++c) {
        // A pixel without weight does not count, so a NaN on an edge stays off the black beyond it.
        sums[c] = on_left != 0 ? sums[c] + on_left * left[c] : sums[c];
        sums[c] = on_right != 0 ? sums[c] + on_right * right[c] : sums[c];
      }
    }
    store_sums(output, part.y, part.x + x, lesser(part.count - x, kLanes), sums);
  }
}

template <class T, bool kInterpolates>
void sample(const Images& sources, const Images& outputs, const RowPart& part) {
  const auto run = [&](Image<T> source, Image<T> output) FOV_ALWAYS {
    kInterpolates ? interpolate(source, output, part) : copy_nearest(source, output, part);
  };
  const Image<T> source = sources.image_at<T>(0), output = outputs.image_at<T>(0);
  source.width > 1 ? with_known_layout(source, output, run) : run(source, output);
}

}  // namespace

SamplePart choose_sampling(Dtype dtype, bool interpolates) {
  SamplePart chosen = nullptr;
  with_element_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    chosen = interpolates ? sample<T, true> : sample<T, false>;
  });
  return chosen;
}

}  // namespace fov::FOV_ISA
