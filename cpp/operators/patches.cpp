// Shuffling patches, and pasting pieces on a background.
#include "operators/operators.h"

namespace fov::operators {

Tensor shuffle_patches(Tensor images, Tensor permutation, int64_t rows, int64_t columns) {
  const Shape shape = shape_of(images);
  require(rows >= 1 && rows <= shape.height && columns >= 1 && columns <= shape.width,
          "grid must be from 1 to the images' size");
  const Broadcast batch = Broadcast(images).with("permutation", permutation, 1);
  const Tensor output = batch.new_images(shape);
  const ShuffleJob job{batch.count(),
                       batch.images(images),
                       batch.images(output),
                       static_cast<int>(rows),
                       static_cast<int>(columns),
                       static_cast<int>(shape.height / rows),
                       static_cast<int>(shape.width / columns),
                       batch.per_image<int64_t>("permutation", permutation, rows * columns)};
  if (output.numel() > 0) kernels_for(images).shuffle_patches(job);
  return output;
}

Tensor paste(Tensor images, Tensor masks, Tensor backgrounds, Tensor pieces) {
  const Shape shape = shape_of(images), canvas = shape_of(backgrounds);
  require(masks.scalar_type() == ScalarType::Byte &&
              shape_of(masks) == Shape{1, shape.height, shape.width},
          "masks must be uint8, with one channel and the images' size");
  require(backgrounds.scalar_type() == images.scalar_type() && canvas.channels == shape.channels,
          "backgrounds must have the images' dtype and channels");
  const Broadcast batch = Broadcast(images)
                              .with("masks", masks, 3)
                              .with("backgrounds", backgrounds, 3)
                              .with("positions", pieces, 1);
  const int64_t numbers = pieces.sizes().back();
  require(numbers > 0 && numbers % 6 == 0 && numbers <= kMaxSide, "pieces must be [..., 6 P]");
  const Tensor output = batch.new_images(canvas);
  const PasteJob job{batch.count(),
                     batch.images(images),
                     batch.images(masks),
                     batch.images(backgrounds),
                     batch.images(output),
                     static_cast<int>(numbers / 6),
                     batch.per_image<int64_t>("pieces", pieces, numbers)};
  if (output.numel() > 0) kernels_for(images).paste(job);
  return output;
}

}  // namespace fov::operators
