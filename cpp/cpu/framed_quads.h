// Bilinear sampling at any points, and its adjoint, on an image of quads.
#pragma once

#include <algorithm>
#include <vector>

#include "common/resample.h"
#include "cpu/quads.h"

namespace fov::FOV_ISA {

// An image of quads inside a black frame, which spares the sampling any test.
class FramedQuads {
 public:
  explicit FramedQuads(Shape shape)
      : pitch_(round_up(shape.width, kLanes) + kFrame),
        count_(int64_t{pitch_} * (shape.height + kFrame)),
        quads_(allocate_vectors<Quad>(count_)) {
    for (int y = -1; y <= shape.height + 1; ++y) {
      row(y)[-1] = Quad{};
      const bool inside = Span{0, shape.height}.contains(y);
      std::fill(row(y) + (inside ? shape.width : 0), row(y) + pitch_ - 1, Quad{});
    }
  }

  int pitch() const { return pitch_; }
  Quad* row(int y) const { return quads_.get() + int64_t{y + 1} * pitch_ + 1; }
  void clear() const { std::fill_n(quads_.get(), count_, Quad{}); }

 private:
  static constexpr int kFrame = 3;  // one pixel before, and two after

  int pitch_;
  int64_t count_;
  std::unique_ptr<Quad[]> quads_;
};

// The points of a FramedQuads that one row of the output reads. It is a view, cheap to copy.
struct RowPoints {
  Quad* origin;
  int pitch;
  int* corners;  // the top-left of the four pixels, from `origin`
  float *down, *right;

  // For the kLanes pixels from `x`. Their places, within the frame, count rows from `first_row`.
  FOV_INLINE void set(int x, Floats place_y, Floats place_x, Ints first_row = Ints{}) const {
    const Ints top = truncate(place_y + 1.0f) - 1, left = truncate(place_x + 1.0f) - 1;
    store(corners + x, (first_row + top) * pitch + left);
    store(down + x, place_y - to_floats(top));
    store(right + x, place_x - to_floats(left));
  }

  FOV_INLINE Quad& nearest(int x) const { return origin[corners[x]]; }

  FOV_INLINE Quad interpolate(int x) const {
    const Quad *top = &nearest(x), *bottom = top + pitch;
    if constexpr (kLanes < 8) {
      return mix(mix(top[0], bottom[0], down[x]), mix(top[1], bottom[1], down[x]), right[x]);
    }
    // Wider vectors mix both columns at once.
    typedef float Pair __attribute__((vector_size(2 * sizeof(Quad))));
    const Pair pair = mix(load<Pair>(top), load<Pair>(bottom), down[x]);
    return mix(Quad{pair[0], pair[1], pair[2], pair[3]}, Quad{pair[4], pair[5], pair[6], pair[7]},
               right[x]);
  }

  // The adjoint of `interpolate`.
  FOV_INLINE void scatter(int x, Quad value) const {
    Quad* const top = &nearest(x);
    const Quad lower = value * down[x];
    const float fraction = right[x];
    spread(value - lower, fraction, top);
    spread(lower, fraction, top + pitch);
  }
};

class RowPointsStorage {
 public:
  explicit RowPointsStorage(int width)
      : corners_(round_up(width, kLanes)), fractions_(2 * corners_.size()) {}

  // The points from `first` on.
  RowPoints on(const FramedQuads& quads, int first = 0) {
    return {quads.row(0), quads.pitch(), &corners_[first], &fractions_[first],
            &fractions_[corners_.size() + first]};
  }

 private:
  std::vector<int> corners_;
  std::vector<float> fractions_;
};

}  // namespace fov::FOV_ISA
