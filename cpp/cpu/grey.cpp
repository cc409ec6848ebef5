#include "common/grey.h"

#include <array>

#include "cpu/pixels.h"
#include "cpu/threads.h"

namespace fov::FOV_ISA {
namespace {

// Bytes need no floats, since a third has no ties to round.
FOV_INLINE uint8_t mean(uint8_t a, uint8_t b, uint8_t c) {
  return static_cast<uint16_t>(a + b + c + 1) / 3;
}

// Each lane holds two bytes.
typedef uint16_t BytePairs __attribute__((vector_size(sizeof(Floats))));

FOV_INLINE BytePairs mean(BytePairs a, BytePairs b, BytePairs c) {
  const BytePairs low = (a & 255) + (b & 255) + (c & 255), high = (a >> 8) + (b >> 8) + (c >> 8);
  return (low + 1) / 3 | (high + 1) / 3 << 8;
}

void grey_planes(const uint8_t* __restrict red, int64_t stride, uint8_t* __restrict first,
                 uint8_t* __restrict second, uint8_t* __restrict third, int count) {
  for (int i = 0; i < count; ++i) {
    first[i] = second[i] = third[i] = mean(red[i], red[i + stride], red[i + 2 * stride]);
  }
}

// Each byte chooses its pixel's other two among its neighbours, which spares any shuffle.
void grey_packed(const uint8_t* __restrict bytes, uint8_t* __restrict results, int count) {
  constexpr int kBytes = sizeof(BytePairs), kBlock = 3 * kBytes;
  static constexpr auto kIsRed = [] {
    std::array<uint8_t, kBlock + 1> masks{};
    for (int i = 0; i <= kBlock; i += 3) masks[i] = 255;
    return masks;
  }();
  const auto one_pixel = [&](int i) {
    results[i] = results[i + 1] = results[i + 2] = mean(bytes[i], bytes[i + 1], bytes[i + 2]);
  };
  int done = 0;
  if (const int last = 3 * count - 3 - kBlock; last >= 3) {
    // The first and the last pixel lack neighbours. The last block overlaps the one before.
    for (one_pixel(0), done = 3; done < last + kBlock; done += kBlock) {
      done = lesser(done, last);
      FOV_UNROLL
      for (int i = 0; i < kBlock; i += kBytes) {
        const auto at = [&](int shift) { return load<BytePairs>(bytes + done + i + shift); };
        const BytePairs red = load<BytePairs>(&kIsRed[i]), blue = load<BytePairs>(&kIsRed[i + 1]);
        store(results + done + i,
              mean(at(0), (red & at(2)) | (~red & at(-1)), (blue & at(-2)) | (~blue & at(1))));
      }
    }
  }
  for (; done < 3 * count; done += 3) one_pixel(done);
}

template <class T>
FOV_INLINE void grey_row(const Image<T> input, const Image<T> output, int y) {
  if constexpr (std::is_same_v<T, uint8_t>) {
    if (is_packed_rgb(input) && is_packed_rgb(output)) {
      return grey_packed(&input.at(0, y, 0), &output.at(0, y, 0), input.width);
    }
    if (input.colours() == 3 && input.column_stride == 1 && output.column_stride == 1) {
      return grey_planes(&input.at(0, y, 0), input.channel_stride, &output.at(0, y, 0),
                         &output.at(1, y, 0), &output.at(2, y, 0), input.width);
    }
  }
  const float share = 1.0f / input.colours();
  for_each_run({0, input.width}, input.width, [&](int x, int count) FOV_ALWAYS {
    Floats colours[3];
    load_pixels(input, y, x, count, colours);
    const Floats grey = (colours[0] + colours[1] + colours[2]) * share;
    store_pixels(output, y, x, count, {grey, grey, grey});
  });
}

template <class T>
void grey_band(Image<T> input, Image<T> output, Span rows) {
  // The output is dense. If the input is too, the band is one long row.
  if (input.row_stride == int64_t{input.width} * input.column_stride) {
    input.width = output.width = rows.size() * input.width;
    rows.end = rows.begin + 1;
  }
  with_known_layout(input, output, [&](auto from, auto to) FOV_ALWAYS {
    for (int y = rows.begin; y < rows.end; ++y) grey_row(from, to, y);
  });
}

}  // namespace

void grey(const GreyJob& job) {
  const Shape shape = job.input;
  const int threads = threads_for(job.count * shape.pixels(), 1 << 15);
  for_each_band(job.count, shape.height, shape.width, threads, [&](int64_t n, Span rows) {
    with_image(job.input, n, [&](auto input) {
      grey_band(input, job.output.image<typename decltype(input)::Element>(n), rows);
    });
    copy_alpha(job.input, job.output, n, rows);
  });
}

}  // namespace fov::FOV_ISA
