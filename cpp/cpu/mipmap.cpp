#include "cpu/mipmap.h"

#include "cpu/threads.h"

namespace fov::FOV_ISA {
namespace {

// The first level from 1 up that is read in a third of what the top level is, or more.
int choose_base(Shape image, const std::vector<float>& reaches) {
  const auto area = [&](float reach) {
    return lesser<float>(2 * reach, image.height) * lesser<float>(2 * reach, image.width);
  };
  int base = 1;
  while (base + 1 < static_cast<int>(reaches.size()) &&
         3 * area(reaches[base]) < area(reaches.back()))
    ++base;
  return base;
}

}  // namespace

MipmapWindows::Axis::Axis(int image_size, const std::vector<float>& reaches, int base)
    : image_size(image_size) {
  const int top = reaches.size() - 1;
  for (int level = 0; level <= top; ++level) {
    // From the base up, a level must also hold what the coarser ones are made from.
    const float reach = level < base ? reaches[level] : reaches[top] + (4 << top);
    sizes[level] =
        lesser<float>(2 * ceilf(ldexpf(reach, -level)) + 6, level_size(image_size, level));
  }
}

ReductionAxis MipmapWindows::Axis::reduction(int from_level, int level) const {
  const Span window{begins[from_level], begins[from_level] + sizes[from_level]};
  return {from_level == 0 ? Span{0, image_size} : window, begins[level], 1 << (level - from_level)};
}

bool MipmapWindows::Axis::centre_on(float coordinate, int level) {
  const float centre = floorf(level_index(coordinate, level_scale<float>(level)));
  const int begin =
      clamped<float>(centre - sizes[level] / 2, 0, level_size(image_size, level) - sizes[level]);
  return std::exchange(begins[level], begin) != begin;
}

MipmapWindows::MipmapWindows(Shape image, const std::vector<float>& reaches, int threads)
    : channels_(image.channels),
      top_(reaches.size() - 1),
      base_(choose_base(image, reaches)),
      threads_(threads),
      rows_(image.height, reaches, base_),
      columns_(image.width, reaches, base_),
      quads_(stack_levels()),
      filter_(threads) {
  for (int level = 0; level <= top_; ++level) {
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
  const int64_t offset = image.images.batch.offset(image.n);
  const bool same_image = std::exchange(loaded_, offset) == offset;
  bool coarse_moved = false;
  for (int l = 0; l <= top_; ++l) {
    const bool moved_down = rows_.centre_on(y, l), moved_across = columns_.centre_on(x, l);
    coarse_moved |= l >= base_ && (moved_down || moved_across);
  }
  for_each_band(1, rows_.sizes[0], columns_.sizes[0], threads_, [&](int64_t, Span rows) {
    with_image(image.images, image.n, [&](auto whole) {
      const auto window = window_of(whole);
      for (int row = rows.begin; row < rows.end; ++row) load_row(window, row, quads_.row(row));
    });
  });
  for (int l = 1; l <= top_ && (l < base_ || !same_image || coarse_moved); ++l) {
    const int from = source_of(l);
    const Images finer = level(from);
    filter_.apply(rows_.reduction(from, l), columns_.reduction(from, l),
                  from == 0 ? image : ImageOf{finer, 0}, {level(l), 0});
  }
}

void MipmapWindows::clear(float x, float y) {
  for (int level = 0; level <= top_; ++level) {
    rows_.centre_on(y, level);
    columns_.centre_on(x, level);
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
    const int from = source_of(l);
    const Images finer = level(from);
    filter_.add_adjoint(rows_.reduction(from, l), columns_.reduction(from, l), {level(l), 0},
                        from == 0 ? sums : ImageOf{finer, 0});
  }
}

}  // namespace fov::FOV_ISA
