// The variable blur and its gradient in sigma: each tile mixes the levels that its sigmas need.
#include "cpu/blur_worker.h"

namespace fov::FOV_ISA {
namespace {

// The blur. With kSlopes, the same mix under the weights' derivatives gives the gradient in sigma.
template <int kColours, bool kSlopes>
class Mixer : BlurWorker<kColours> {
  using Base = BlurWorker<kColours>;
  using Base::filters_, Base::job_, Base::n_, Base::pyramid_, Base::survey_, Base::threads_;

 public:
  Mixer(const VariableBlurJob& job, int threads) : Base(job, threads) {}

  void operator()(int64_t n) {
    this->plan(n);
    pyramid_.build(job_.input, n, threads_);
    this->for_all_bands(
        [&](Span rows) { for_each_tile(rows, job_.input.width, [&](Tile tile) { mix(tile); }); });
    if (!kSlopes) copy_alpha(job_.input, job_.output, n, this->rows_);
  }

 private:
  static FOV_INLINE Floats weigh(const LevelWeight& weight, Floats position) {
    return kSlopes ? weight.slope(position) : weight.at(position);
  }

  // A level is left out where it has no weight, since zero times a NaN would spread it.
  static FOV_INLINE void add(Floats& sum, Floats weight, Floats values) {
    sum += weight * (weight != 0 ? values : Floats{});
  }

  // Adds a coarse level's share of `rows`. Its B-spline's four lines stay in registers.
  __attribute__((noinline)) static void expand(const Filter& down, Lines lines,
                                               const LevelWeight weight, Span rows,
                                               const Floats* positions, Floats (*sums)[kColours],
                                               Lookahead& ahead) {
    const int* firsts = down.firsts.data();
    const float* taps = &down.weights[4 * rows.begin];
    for (int y = rows.begin; y < rows.end;) {
      const int first = firsts[y];
      Floats samples[4][kColours];
      FOV_UNROLL
      for (int i = 0; i < 4 * kColours; ++i) samples[i / kColours][i % kColours] = lines[first][i];
      do {
        const Floats share = weigh(weight, *positions++);
        Floats tap[4];
        for (int k = 0; k < 4; ++k) tap[k] = in_register(broadcast(taps[k]));
        FOV_UNROLL
        for (int c = 0; c < kColours; ++c) {
          add((*sums)[c], share,
              tap[0] * samples[0][c] + tap[1] * samples[1][c] + tap[2] * samples[2][c] +
                  tap[3] * samples[3][c]);
        }
        ahead.at_row(y);
        taps += 4, ++sums;
      } while (++y < rows.end && firsts[y] == first);
    }
  }

  void add_fine(Tile tile, const Needs& needs, const Floats* positions, Floats (*sums)[kColours],
                Lookahead& ahead) const {
    const Span fine = needs.rows(kFineSegments);
    if (fine.empty()) return;
    const int top = tile.rows.begin;
    ahead.add(job_.input, n_);
    const Patch<kColours> patch(job_.input, n_, {fine, tile.columns});
    FineColumns columns(tile);
    Span spans[kFirstCoarse] = {};
    Floats weights[kFirstCoarse][kTileRows];
    needs.for_each(kFineLevels, [&](int level, Span rows) {
      spans[level] = rows;
      columns.want(level, rows.widened(fine_radius(level)));
      const LevelWeight weight(level);
      for (int i = rows.begin - top; i < rows.end - top; ++i) {
        weights[level][i] = weigh(weight, positions[i]);
      }
    });
    for (int c = 0; c < kColours; ++c) {
      columns.blur_across(patch, c);
      for (int level = 0; level < kFirstCoarse; ++level) {
        const Span rows = spans[level];
        if (rows.empty()) continue;
        const Floats* shares = weights[level] + rows.begin - top;
        Floats* target = &sums[rows.begin - top][c];
        blur_down(level, columns.at(level, rows.begin), rows.size(),
                  [=, &ahead](int i, Floats values) FOV_ALWAYS {
                    add(target[i * kColours], shares[i], values);
                    if (i % kRowsDown == 0) ahead.at_row(i / kRowsDown % kColours);
                  });
      }
    }
  }

  void mix(Tile tile) const {
    const Needs needs(survey_, tile);
    const int top = tile.rows.begin;
    Lookahead ahead(tile, job_.input);
    ahead.add(job_.sigma, n_);
    ahead.add(kSlopes ? static_cast<const BlurSlopeJob&>(job_).gradients : job_.output, n_);
    Floats positions[kTileRows], sums[kTileRows][kColours];
    this->for_each_position(tile, [&](int y, Floats position) FOV_ALWAYS {
      positions[y - top] = position;
      clear(sums[y - top], {0, kColours});
    });

    add_fine(tile, needs, positions, sums, ahead);

    Halfway<kColours> halfway;
    needs.for_each(kCoarseLevels, [&](int level, Span rows) {
      const LevelWeight weight(level);
      const Filter& down = filters_.down->expanding(level);
      const Lines lines = halfway.expand(pyramid_[level], filters_.across->expanding(level).tiled,
                                         down.forward.reads(rows), tile.columns.begin);
      expand(down, lines, weight, rows, positions + rows.begin - top, sums + rows.begin - top,
             ahead);
    });

    kSlopes ? store_slopes(tile, sums) : store_tile<kColours>(job_.output, n_, tile, sums[0]);
  }

  void store_slopes(Tile tile, const Floats (*sums)[kColours]) const {
    Floats gradients[kTileRows][kColours], slopes[kTileRows];
    load_tile<kColours>(static_cast<const BlurSlopeJob&>(job_).gradients, n_, tile, gradients[0]);
    const Image<float> sigma = job_.sigma.template image<float>(n_);
    for_each_sigma(sigma, tile, [&](int y, Floats values) FOV_ALWAYS {
      const int i = y - tile.rows.begin;
      Floats total = {};
      for (int c = 0; c < kColours; ++c) total += gradients[i][c] * sums[i][c];
      slopes[i] = total * job_.scale.rate(values);
    });
    store_tile<1>(job_.output, n_, tile, slopes);
  }
};

}  // namespace

void variable_blur(const VariableBlurJob& job) {
  run_workers<Mixer<1, false>, Mixer<3, false>>(job);
}
void variable_blur_slopes(const BlurSlopeJob& job) {
  run_workers<Mixer<1, true>, Mixer<3, true>>(job);
}

}  // namespace fov::FOV_ISA
