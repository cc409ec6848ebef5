// The part of a mipmap that lies around a fixation, as quads.
#pragma once

#include "common/mipmap.h"
#include "cpu/framed_quads.h"
#include "cpu/separable.h"

namespace fov::FOV_ISA {

// A window on each level. They lie one below the other in a single FramedQuads, each in its own
// frame, and keep their sizes as they follow the fixation.
//
// The fine levels are read near the fixation alone, so their small windows come straight from the
// image. So does the first level that is read widely, the base. The rest each halve the one before.
class MipmapWindows {
 public:
  // For each level up to the top, how far from the fixation it is read, in the image's pixels.
  MipmapWindows(Shape image, const std::vector<float>& reaches, int threads);

  const FramedQuads& quads() const { return quads_; }

  // Fills the windows around (x, y). The views of one image share its coarser levels, if those
  // windows need not move.
  void load(ImageOf image, float x, float y);

  // The adjoint of `load`, in two steps. Between them, gradients are scattered on the quads.
  void clear(float x, float y);
  void unload(ImageOf sums);

  // The windows of kLanes points, each on its own level.
  struct LaneWindows {
    Floats scale, top, height, left, width;
    Ints first_row;

    // Sets the points from `x` on, at coordinates of the image, and says which are off the frame.
    FOV_INLINE Ints locate(const RowPoints& points, int x, Floats image_y, Floats image_x,
                           bool nearest) const {
      const auto place = [&](Floats coordinate, Floats begin, Floats size) FOV_ALWAYS {
        const Floats index = level_index(coordinate, scale);
        return in_frame((nearest ? round_to_whole(index) : index) - begin, size);
      };
      const Floats place_y = place(image_y, top, height), place_x = place(image_x, left, width);
      points.set(x, place_y, place_x, first_row);
      return (place_y == -1.0f) | (place_x == -1.0f);
    }
  };

  FOV_INLINE LaneWindows on(Ints level) const {
    const auto of = [&](const int32_t (&table)[kMaxLevels])
                        FOV_ALWAYS { return to_floats(look_up(table, level)); };
    return {level_scale<Floats>(level), of(rows_.begins),   of(rows_.sizes),
            of(columns_.begins),        of(columns_.sizes), look_up(first_rows_, level)};
  }

 private:
  struct Axis {
    int image_size;
    int32_t begins[kMaxLevels] = {}, sizes[kMaxLevels] = {};

    Axis(int image_size, const std::vector<float>& reaches, int base);
    ReductionAxis reduction(int from_level, int level) const;
    // Returns whether the window moved.
    bool centre_on(float coordinate, int level);
  };

  // The level that a level is made from. For the image itself, that is 0.
  int source_of(int level) const { return level > base_ ? level - 1 : 0; }
  Shape stack_levels();
  Images level(int level) const;

  template <class T>
  Image<T> window_of(Image<T> image) const;

  const int channels_, top_, base_, threads_;
  Axis rows_, columns_;
  int32_t first_rows_[kMaxLevels] = {};
  FramedQuads quads_;
  SeparableFilter filter_;
  int64_t loaded_ = -1;  // the offset of the image whose coarser levels are held
};

}  // namespace fov::FOV_ISA
