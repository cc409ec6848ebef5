// The variable blur: each tile mixes the levels that its sigmas need.
#include "cpu/blur_worker.h"

namespace fov::FOV_ISA {
namespace {

// With kSlopes, the same levels under the weights' derivatives also give the derivative in sigma.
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
    copy_alpha(job_.input, job_.output, n, this->rows_);
  }

 private:
  // A level's weight in a row of pixels, and with kSlopes that weight's derivative.
  struct Share {
    Floats weights[1 + kSlopes];

    static FOV_INLINE Share of(const LevelWeight& weight, Floats position) {
      Share share{{weight.at(position)}};
      if constexpr (kSlopes) share.weights[1] = weight.slope(position);
      return share;
    }
  };

  // What a tile has mixed so far. Its rows count from its top.
  struct Mixture {
    Floats positions[kTileRows], sums[1 + kSlopes][kTileRows][kColours];

    FOV_INLINE void add(int row, int colour, const Share& share, Floats values) {
      for (int i = 0; i <= kSlopes; ++i) sums[i][row][colour] += share_of(values, share.weights[i]);
    }
  };

  const Images& slopes() const { return static_cast<const BlurSlopeJob&>(job_).slopes; }

  void mix(Tile tile) const {
    const Needs needs(survey_, tile);
    const int top = tile.rows.begin;
    Lookahead ahead(tile, job_.input);
    ahead.add(job_.sigma, n_);
    ahead.add(job_.output, n_);
    if (kSlopes) ahead.add(slopes(), n_);
    Mixture mixture;
    this->for_each_position(tile, [&](int y, Floats position) FOV_ALWAYS {
      mixture.positions[y - top] = position;
      for (auto& sums : mixture.sums) clear(sums[y - top], {0, kColours});
    });

    add_fine(tile, needs, mixture, ahead);
    Halfway<kColours> halfway;
    needs.for_each(kCoarseLevels, [&](int level, Span rows) {
      const Filter& down = filters_.down->expanding(level);
      const Lines lines = halfway.expand(pyramid_[level], filters_.across->expanding(level).tiled,
                                         down.forward.reads(rows), tile.columns.begin);
      add_coarse(down, lines, LevelWeight(level), rows, top, mixture, ahead);
    });

    store_tile<kColours>(job_.output, n_, tile, mixture.sums[0][0]);
    if constexpr (kSlopes) store_slopes(tile, mixture.sums[1]);
  }

  void add_fine(Tile tile, const Needs& needs, Mixture& mixture, Lookahead& ahead) const {
    const Span fine = needs.rows(kFineSegments);
    if (fine.empty()) return;
    const int top = tile.rows.begin;
    ahead.add(job_.input, n_);
    const Patch<kColours> patch(job_.input, n_, {fine, tile.columns});
    FineColumns columns(tile);
    Span spans[kFirstCoarse] = {};
    Share shares[kFirstCoarse][kTileRows];
    needs.for_each(kFineLevels, [&](int level, Span rows) {
      spans[level] = rows;
      columns.want(level, rows.widened(fine_radius(level)));
      const LevelWeight weight(level);
      for (int row = rows.begin - top; row < rows.end - top; ++row) {
        shares[level][row] = Share::of(weight, mixture.positions[row]);
      }
    });
    for (int c = 0; c < kColours; ++c) {
      columns.blur_across(patch, c);
      for (int level = 0; level < kFirstCoarse; ++level) {
        const Span rows = spans[level];
        if (rows.empty()) continue;
        const int first = rows.begin - top;
        const Share* share = shares[level] + first;
        const Floats* column = columns.at(level, rows.begin);
        const auto read = [=](int i) FOV_ALWAYS { return column[i]; };
        const auto add = [=, &mixture](int i, Floats values)
                             FOV_ALWAYS { mixture.add(first + i, c, share[i], values); };
        blur_down<kColours>(level, rows.size(), ahead, read, add);
      }
    }
  }

  // Expands a coarse level's `lines` down to `rows`. The B-spline's four stay in registers.
  __attribute__((noinline)) static void add_coarse(const Filter& down, Lines lines,
                                                   const LevelWeight weight, Span rows, int top,
                                                   Mixture& mixture, Lookahead& ahead) {
    const int* firsts = down.firsts.data();
    const float* weights = &down.weights[4 * rows.begin];
    for (int y = rows.begin; y < rows.end;) {
      const int first = firsts[y];
      Floats samples[4][kColours];
      FOV_UNROLL
      for (int i = 0; i < 4 * kColours; ++i) samples[i / kColours][i % kColours] = lines[first][i];
      do {
        const Share share = Share::of(weight, mixture.positions[y - top]);
        Floats taps[4];
        for (Floats& tap : taps) tap = in_register(broadcast(*weights++));
        FOV_UNROLL
        for (int c = 0; c < kColours; ++c) {
          mixture.add(y - top, c, share,
                      taps[0] * samples[0][c] + taps[1] * samples[1][c] + taps[2] * samples[2][c] +
                          taps[3] * samples[3][c]);
        }
        ahead.at_row(y);
      } while (++y < rows.end && firsts[y] == first);
    }
  }

  // From slopes in the position to slopes in sigma.
  void store_slopes(Tile tile, Floats (*sums)[kColours]) const {
    const Image<float> sigma = job_.sigma.template image<float>(n_);
    for_each_sigma(sigma, tile, [&, scale = job_.scale](int y, Floats values) FOV_ALWAYS {
      const Floats rate = scale.rate(values);
      for (Floats& sum : sums[y - tile.rows.begin]) sum *= rate;
    });
    store_tile<kColours>(slopes(), n_, tile, sums[0]);
  }
};

}  // namespace

void variable_blur(const VariableBlurJob& job) {
  run_workers<Mixer<1, false>, Mixer<3, false>>(job);
}
void variable_blur_with_slopes(const BlurSlopeJob& job) {
  run_workers<Mixer<1, true>, Mixer<3, true>>(job);
}

}  // namespace fov::FOV_ISA
