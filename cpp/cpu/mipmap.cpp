#include "cpu/mipmap.h"

#include "cpu/threads.h"

namespace fov::FOV_ISA {

MipmapWindows::Axis::Axis(int image_size, int top, float inner_reach, float reach)
    : image_size(image_size), top(top) {
  for (int level = 0; level <= top; ++level) {
    // A level must also hold what the coarser ones are made from.
    const float half = level == 0 ? inner_reach : ldexpf(reach + (4 << top), -level);
    sizes[level] = lesser<float>(2 * ceilf(half) + 6, level_size(image_size, level));
  }
}

HalvingAxis MipmapWindows::Axis::halving_to(int level) const {
  return {level == 1 ? Span{0, image_size} : window(level - 1), begins[level]};
}

bool MipmapWindows::Axis::centre_on(float coordinate) {
  bool moved = false;
  for (int level = 0; level <= top; ++level) {
    const float centre = floorf(level_index(coordinate, level_scale<float>(level)));
    const int begin =
        clamped<float>(centre - sizes[level] / 2, 0, level_size(image_size, level) - sizes[level]);
    moved |= level > 0 && begin != begins[level];
    begins[level] = begin;
  }
  return moved;
}

MipmapWindows::MipmapWindows(Shape image, int top, float inner_reach, float reach, int threads)
    : channels_(image.channels),
      top_(top),
      threads_(threads),
      rows_(image.height, top, inner_reach, reach),
      columns_(image.width, top, inner_reach, reach),
      quads_(stack_levels()),
      filter_(threads) {
  for (int level = 0; level <= top; ++level) {
    const int height = rows_.sizes[level], width = columns_.sizes[level];
    for (int y = -1; y <= height + 1; ++y) {
      Quad* const row = quads_.row(first_rows_[level] + y);
      std::fill(row + (Span{0, height}.contains(y) ? width : 0), row + width + 2, Quad{});
    }
  }
}

Shape MipmapWindows::stack_levels() {
  constexpr int kGap = 3;  // two black rows below a level, and one above the next
  Shape stack{channels_, -kGap, 0};
  for (int level = 0; level <= top_; ++level) {
    first_rows_[level] = stack.height + kGap;
    stack.height = first_rows_[level] + rows_.sizes[level];
    stack.width = greater(stack.width, columns_.sizes[level]);
  }
  return stack;
}

Images MipmapWindows::level(int level) const {
  // A quad's last lane holds alpha, which is the second of two channels.
  const Layout layout{{channels_, rows_.sizes[level], columns_.sizes[level]},
                      channels_ == 2 ? 3 : 1,
                      4 * quads_.pitch(),
                      4};
  return {layout, quads_.row(first_rows_[level]), Dtype::kFloat32, {1, {1}, {0}}};
}

template <class T>
Image<T> MipmapWindows::window_of(Image<T> image) const {
  image.data = &image.at(0, rows_.begins[0], columns_.begins[0]);
  image.height = rows_.sizes[0], image.width = columns_.sizes[0];
  return image;
}

void MipmapWindows::load(ImageOf image, float x, float y) {
  const bool moved_down = rows_.centre_on(y), moved_across = columns_.centre_on(x);
  if (rows_.sizes[0] > 0 && columns_.sizes[0] > 0) {
    for_each_band(1, rows_.sizes[0], columns_.sizes[0], threads_, [&](int64_t, Span rows) {
      with_image(image.images, image.n, [&](auto whole) {
        const auto window = window_of(whole);
        for (int row = rows.begin; row < rows.end; ++row) load_row(window, row, quads_.row(row));
      });
    });
  }
  const int64_t offset = image.images.batch.offset(image.n);
  if (offset == loaded_ && !moved_down && !moved_across) return;
  loaded_ = offset;
  for (int l = 1; l <= top_; ++l) {
    const Images finer = level(l - 1);
    filter_.apply(rows_.halving_to(l), columns_.halving_to(l), l == 1 ? image : ImageOf{finer, 0},
                  {level(l), 0});
  }
}

void MipmapWindows::clear(float x, float y) {
  rows_.centre_on(y);
  columns_.centre_on(x);
  for (int level = 0; level <= top_; ++level) {
    for (int row = -1; row <= rows_.sizes[level] + 1; ++row) {
      std::fill_n(quads_.row(first_rows_[level] + row) - 1, columns_.sizes[level] + 3, Quad{});
    }
  }
}

void MipmapWindows::unload(ImageOf sums) {
  const Image<float> window = window_of(sums.images.image<float>(sums.n));
  const auto buffer = allocate_vectors<Quad>(round_up(window.width, kLanes));
  for (int y = 0; y < window.height; ++y) {
    store_row(window, y, buffer.get(), [row = quads_.row(y)](int x) { return row[x]; });
  }
  for (int l = top_; l >= 1; --l) {
    const Images finer = level(l - 1);
    filter_.add_adjoint(rows_.halving_to(l), columns_.halving_to(l), {level(l), 0},
                        l == 1 ? sums : ImageOf{finer, 0});
  }
}

}  // namespace fov::FOV_ISA
