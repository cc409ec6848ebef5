// A view's row reads a straight line, which lies on the image for one span. The views turn little,
// so that span is made of runs of adjacent pixels, and one move copies each. The runs are the same
// in every image, so they are found once for a batch.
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

// Bit i says whether a run starts at pixel i of `count`, up to 64. One does wherever a pixel does
// not read the right neighbour of what the one before reads, and `longest` pixels after the last.
FOV_INLINE uint64_t run_starts(const int* offsets, int count, int step, int longest) {
  uint64_t starts = 1;
  for (int i = 0; i < count; i += kLanes) {
    starts |= uint64_t{lane_bits(load<Ints>(offsets + i) != load<Ints>(offsets + i - 1) + step)}
              << i;
  }
  uint64_t reached = 0;
  for (int i = 0; i < longest; ++i) reached |= starts << i;
  for (uint64_t more = reached << 1 & ~reached; more != 0; more = more << longest & ~reached) {
    starts |= more;
  }
  return starts & ~uint64_t{0} >> (64 - count);
}

// How a band of one view is copied. A move may reach past its run, onto what is written later.
class BandPlan {
 public:
  BandPlan(const AffineJob& job, int height)
      : job_(job),
        packed_(job.output.column_stride > 1),
        runs_(new Move[height * job.output.width]) {}

  // Copies the rows of output n, after planning them unless that was done last.
  void copy(int64_t n, Span rows) {
    if (const std::pair band{n % job_.views, rows.begin}; std::exchange(planned_, band) != band) {
      plan(job_.sampler(n), rows);
    }
    with_image(job_.input, n, [&](auto source) {
      const auto output = job_.output.image<typename decltype(source)::Element>(n);
      for (int c = 0; c < output.channels; ++c) {
        const auto* const from = &source.at(c, 0, 0);
        auto* const to = &output.at(c, rows.begin, 0);
        if (!packed_ || c == 0) {
          packed_ ? copy_runs<kPackedMove>(from, to) : copy_runs<kPlaneMove>(from, to);
          for (const Span black : blacks_) {
            memset(static_cast<void*>(to + black.begin), 0, black.size() * sizeof *to);
          }
        }
        for (const Move pixel : pixels_) to[pixel.to] = from[pixel.from];
      }
    });
  }

 private:
  // The elements that a move copies, from a plane or from interleaved channels.
  static constexpr int kPlaneMove = 8, kPackedMove = 16;

  // Offsets from the first element of the source, and of the band.
  struct Move {
    int from, to;
  };

  __attribute__((noinline)) void plan(const Affine& view, Span rows) {
    const Layout source = job_.input, output = job_.output;
    const int step = output.column_stride, length = packed_ ? kPackedMove : kPlaneMove;
    const bool alike = source.column_stride == step && (!packed_ || source.channel_stride == 1);
    const int band = rows.size() * output.row_stride, longest = alike ? length / step : 1;
    // A move must stay within the source and the band.
    const int source_end = (source.height - 1) * source.row_stride + source.width * step;
    const Move last{alike ? source_end - length : -1, band - length};
    RowOffsets finder(view, source);
    const int* const offsets = finder.data();
    pixels_.clear(), blacks_.clear();
    Move* run = runs_.get();
    int black = 0;
    for (int y = rows.begin, row = 0; y < rows.end; ++y, row += output.row_stride) {
      const Span inside = finder.find(y);
      if (inside.empty()) continue;
      blacks_.push_back({std::exchange(black, row + inside.end * step), row + inside.begin * step});
      for (int first = inside.begin; first < inside.end; first += 64) {
        const int count = lesser(inside.end - first, 64);
        uint64_t starts = run_starts(offsets + first, count, step, longest);
        for (; starts != 0; starts &= starts - 1) {
          const int x = first + __builtin_ctzll(starts);
          const Move move{offsets[x], row + x * step};
          if (move.from <= last.from && move.to <= last.to) {
            *run++ = move;
          } else {
            add_pixels(offsets, Span{x, x + longest} & inside, row);
          }
        }
      }
    }
    blacks_.push_back({black, band});
    runs_end_ = run;
  }

  __attribute__((noinline)) void add_pixels(const int* offsets, Span span, int row) {
    for (int x = span.begin; x < span.end; ++x) {
      pixels_.push_back({offsets[x], row + x * job_.output.column_stride});
    }
  }

  template <int kLength, class T>
  void copy_runs(const T* from, T* to) const {
    // A slanting line changes rows too often for the hardware to foresee the next ones.
    const T* const below = from + int64_t{8} * job_.input.row_stride;
    for (const Move *run = runs_.get(), *const end = runs_end_; run != end; ++run) {
      const Move move = *run;
      memcpy(static_cast<void*>(to + move.to), from + move.from, kLength * sizeof(T));
      __builtin_prefetch(below + move.from, 0, 2);
    }
  }

  const AffineJob& job_;
  const bool packed_;
  std::pair<int64_t, int> planned_{-1, 0};  // the view, and the first row
  std::unique_ptr<Move[]> runs_;
  const Move* runs_end_ = nullptr;
  std::vector<Move> pixels_;  // what no run may copy
  std::vector<Span> blacks_;
};

}  // namespace

void affine_views(const AffineJob& job) {
  const Layout input = job.input;
  const int64_t extent =
      int64_t{input.height} * input.row_stride + int64_t{input.width} * input.column_stride;
  if (extent > INT32_MAX) return warp_images(job);
  // Tall bands write the output in order, but their plans leave the cache, which few images repay.
  const int64_t images = job.count / job.views;
  const int band_pixels = lesser<int64_t>(images, 8) << 16;
  const int height = lesser(divide_up(band_pixels, input.width), input.height);
  const int bands = divide_up(input.height, height);
  // A batch of whole images goes in the output's order, with a plan for each view. Otherwise one
  // view follows another, each band through all the images.
  const bool in_order = bands == 1 && images > 1;
  const int threads = threads_for(job.count * input.pixels(), kResampledPerThread);
  run_tasks(job.count * bands, threads, [&] {
    std::vector<BandPlan> plans;
    for (int i = 0; i < (in_order ? job.views : 1); ++i) plans.emplace_back(job, height);
    return [&, plans = std::move(plans)](int64_t task) mutable {
      const int64_t n = in_order ? task : task % images * job.views + task / images / bands;
      const int top = task / images % bands * height;
      plans[n % plans.size()].copy(n, {top, lesser(top + height, input.height)});
    };
  });
}

void affine_views_adjoint(const AffineJob& job) { warp_gradients(job); }

}  // namespace fov::FOV_ISA
