// The variable blur and its gradients: each tile mixes the levels that its sigmas need.
#include "common/cache.h"
#include "common/require.h"
#include "cpu/blur_fine.h"
#include "cpu/blur_pyramid.h"

namespace fov::FOV_ISA {
namespace {

// The fewest pixels that are worth a thread.
constexpr int kGrain = 1 << 14;

std::shared_ptr<AxisBands> bands_of(int pixels) {
  return cached(pixels, [&] { return std::make_shared<AxisBands>(pixels); });
}

// What the workers of all three kernels hold. A worker takes one image at a time.
template <int kColours>
class Worker {
 protected:
  Worker(const VariableBlurJob& job, int threads)
      : job_(job),
        threads_(threads),
        rows_{0, job.input.height},
        bands_{bands_of(job.input.height), bands_of(job.input.width)},
        survey_(job.input),
        pyramid_(bands_) {}

  void plan(int64_t n) {
    n_ = n;
    const Image<float> sigma = job_.sigma.image<float>(n);
    if (std::exchange(surveyed_, sigma.data) == sigma.data) return;
    require(survey_.take(sigma, job_.scale, threads_), "sigma must not be NaN");
    pyramid_.plan(survey_, rows_, job_.input.width, /*sources=*/true);
  }

  template <class Function>
  void for_all_tiles(Function function) const {
    run_tasks(divide_up(rows_.end, kTileRows), threads_, [&] {
      return [&](int band) {
        for_each_tile(stretch(band, kTileRows, rows_), job_.input.width, function);
      };
    });
  }

  void find_positions(Tile tile, Floats* positions) const {
    const Image<float> sigma = job_.sigma.image<float>(n_);
    const LevelScale scale = job_.scale;
    for (int y = tile.rows.begin; y < tile.rows.end; ++y) {
      *positions++ = scale.position<Lanes>(load_sigma(sigma, y, tile.columns));
      prefetch_ahead<1>(sigma, y, tile.columns.begin);
    }
  }

  const VariableBlurJob& job_;
  const int threads_;
  const Span rows_;
  const Bands bands_;
  Survey survey_;
  Pyramid<kColours> pyramid_;
  const float* surveyed_ = nullptr;
  int64_t n_ = 0;
};

// The blur. With kSlopes, the same mix under the weights' derivatives gives the gradient in sigma.
template <int kColours, bool kSlopes>
class Mixer : Worker<kColours> {
  using Base = Worker<kColours>;
  using Base::bands_, Base::job_, Base::n_, Base::pyramid_, Base::survey_, Base::threads_;

 public:
  Mixer(const VariableBlurJob& job, int threads) : Base(job, threads) {}

  void operator()(int64_t n) {
    this->plan(n);
    pyramid_.build(job_.input, n, threads_);
    this->for_all_tiles([&](Tile tile) { mix(tile); });
    if (!kSlopes) copy_alpha(job_.input, job_.output, n, this->rows_);
  }

 private:
  static FOV_INLINE Floats weigh(const LevelWeight& weight, Floats position) {
    return kSlopes ? weight.slope(position) : weight.at(position);
  }

  // A level is left out where it has no weight, since zero times a NaN would spread it.
  static FOV_INLINE void add(Floats& sum, Floats weight, Floats values) {
    sum = weight != 0 ? sum + weight * values : sum;
  }

  void mix(Tile tile) const {
    const Needs needs(survey_, tile);
    const int top = tile.rows.begin;
    Floats positions[kTileRows], sums[kTileRows][kColours];
    this->find_positions(tile, positions);
    clear(sums[0], {0, tile.rows.size() * kColours});

    if (const Span fine = needs.rows(kFineSegments); !fine.empty()) {
      Patch<kColours> patch;
      patch.load(job_.input, n_, {fine, tile.columns});
      needs.for_each(kFineLevels, [&](int level, Span rows) {
        const LevelWeight weight(level);
        Floats weights[kTileRows];
        for (int i = rows.begin - top; i < rows.end - top; ++i)
          weights[i] = weigh(weight, positions[i]);
        const auto read = [&](int y, int c, Floats(&row)[kPatchVectors]) FOV_ALWAYS {
          for (int i = 0; i < kPatchVectors; ++i) row[i] = patch[y][i][c];
        };
        blur_fine<kColours>(level, rows, read, [&, top](int y, int c, Floats values) FOV_ALWAYS {
          add(sums[y - top][c], weights[y - top], values);
        });
      });
    }

    Halfway<kColours> halfway;
    needs.for_each(kCoarseLevels, [&](int level, Span rows) {
      const LevelWeight weight(level);
      const Band down = bands_.down->expanding(level);
      Lines lines = halfway.template read<false>(
          pyramid_[level], down, bands_.across->expanding(level), {rows, tile.columns});
      lines.pitch = kColours;
      for (int y = rows.begin; y < rows.end; ++y) {
        const Floats share = weigh(weight, positions[y - top]);
        Floats values[kColours];
        expand_line(down, y, lines, values);
        FOV_UNROLL
        for (int c = 0; c < kColours; ++c) add(sums[y - top][c], share, values[c]);
      }
    });

    kSlopes ? store_slopes(tile, sums) : store_tile<kColours>(job_.output, n_, tile, sums[0]);
  }

  void store_slopes(Tile tile, const Floats (*sums)[kColours]) const {
    Floats gradients[kTileRows][kColours], slopes[kTileRows];
    load_tile<kColours>(static_cast<const BlurSlopeJob&>(job_).gradients, n_, tile, gradients[0]);
    const Image<float> sigma = job_.sigma.template image<float>(n_);
    for (int i = 0; i < tile.rows.size(); ++i) {
      Floats total = {};
      for (int c = 0; c < kColours; ++c) total += gradients[i][c] * sums[i][c];
      slopes[i] = total * job_.scale.rate(load_sigma(sigma, tile.rows.begin + i, tile.columns));
    }
    store_tile<1>(job_.output, n_, tile, slopes);
  }
};

template <int kColours>
class Adjoint : Worker<kColours> {
  using Base = Worker<kColours>;
  using Base::bands_, Base::job_, Base::n_, Base::pyramid_, Base::rows_, Base::survey_,
      Base::threads_;

 public:
  Adjoint(const VariableBlurJob& job, int threads) : Base(job, threads) {
    for (int share = 1; share < threads; ++share) others_.emplace_back(bands_);
  }

  void operator()(int64_t n) {
    this->plan(n);
    if (!pyramid_[kFirstCoarse].empty()) {
      spread_coarse();
      pyramid_.collapse(threads_);
    }
    this->for_all_tiles([&](Tile tile) { gather(tile); });
    copy_alpha(job_.input, job_.output, n, rows_);
  }

 private:
  // Tiles share a level's samples, so each thread sums a share of the rows in its own pyramid.
  void spread_coarse() {
    const int bands = divide_up(rows_.end, kTileRows), width = job_.input.width;
    const int each = divide_up(bands, threads_), shares = divide_up(bands, each);
    run_tasks(shares, threads_, [&] {
      return [&](int share) {
        const Span rows = stretch(share, each * kTileRows, rows_);
        Pyramid<kColours>& pyramid = share == 0 ? pyramid_ : others_[share - 1];
        if (share > 0) pyramid.plan(survey_, rows, width, /*sources=*/false);
        pyramid.zero();
        for (int band = share * each; band * kTileRows < rows.end; ++band) {
          for_each_tile(stretch(band, kTileRows, rows), width,
                        [&](Tile tile) { spread(tile, pyramid); });
        }
      };
    });
    for (int share = 1; share < shares; ++share) pyramid_.add(others_[share - 1]);
  }

  void spread(Tile tile, const Pyramid<kColours>& pyramid) const {
    const Needs needs(survey_, tile);
    tile.rows = needs.rows(~(kFineSegments >> 1));
    if (tile.rows.empty()) return;
    Floats positions[kTileRows], gradients[kTileRows][kColours], weighted[kTileRows][kColours];
    this->find_positions(tile, positions);
    load_tile<kColours>(job_.input, n_, tile, gradients[0]);
    Halfway<kColours> halfway;
    needs.for_each(kCoarseLevels, [&](int level, Span rows) {
      const LevelWeight weight(level);
      for (int i = 0; i < rows.size(); ++i) {
        const int row = rows.begin - tile.rows.begin + i;
        const Floats position = positions[row], share = weight.at(position);
        FOV_UNROLL
        for (int c = 0; c < kColours; ++c) {
          weighted[i][c] = share != 0 ? share * gradients[row][c] : Floats{};
        }
      }
      const Band& down = bands_.down->expanding(level);
      const Span samples = down.reads(rows);
      filter_lines<true, false, kColours>(down, {weighted[0], rows, kColours},
                                          halfway.start(samples), kColours);
      halfway.spread(pyramid[level], bands_.across->expanding(level), samples, tile.columns);
    });
  }

  void gather(Tile tile) const {
    Floats sums[kTileRows][kColours];
    const Plane<kColours>& first = pyramid_[kFirstCoarse];
    if (first.empty()) {
      clear(sums[0], {0, tile.rows.size() * kColours});
    } else {
      Halfway<kColours> halfway;
      const Band& down = bands_.down->making(kFirstCoarse);
      const Lines lines =
          halfway.template read<true>(first, down, bands_.across->making(kFirstCoarse), tile);
      filter_lines<true, false, kColours>(down, lines, {sums[0], tile.rows, kColours}, kColours);
    }
    gather_fine(tile, sums);
    store_tile<kColours>(job_.output, n_, tile, sums[0]);
  }

  // A reflected blur is its own adjoint, if the image's edges are doubled before and halved after.
  void gather_fine(Tile tile, Floats (*sums)[kColours]) const {
    const Needs needs(survey_, tile, /*margin=*/1);
    const Tile area{needs.rows(kFineSegments), tile.columns};
    if (area.rows.empty()) return;
    const int top = tile.rows.begin, height = job_.input.height;
    Patch<kColours> gradients;
    Patch<1> positions;
    gradients.load(job_.input, n_, area);
    gradients.change(area, [&](int x) {
      return [height, across = doubling(x)](Floats values, int y) {
        return values * (is_edge(y, height) ? 2 * across : across);
      };
    });
    positions.load(job_.sigma, n_, area);
    positions.change(area, [scale = job_.scale](int) {
      return [scale](Floats sigma, int) { return scale.template position<Lanes>(sigma); };
    });
    const Floats halving = 1 / doubling(tile.columns.begin);
    needs.for_each(kFineLevels, [&](int level, Span rows) {
      const LevelWeight weight(level);
      const Span reach = rows.widened(fine_radius(level));
      Floats shares[kPatchRows][kPatchVectors];
      for (int y = reach.begin; y < reach.end; ++y) {
        for (int i = 0; i < kPatchVectors; ++i) {
          shares[y - reach.begin][i] = weight.at(positions[y][i][0]);
        }
      }
      const auto read = [&, reach](int y, int c, Floats(&row)[kPatchVectors]) FOV_ALWAYS {
        for (int i = 0; i < kPatchVectors; ++i)
          row[i] = shares[y - reach.begin][i] * gradients[y][i][c];
      };
      blur_fine<kColours>(level, rows, read, [=](int y, int c, Floats values) FOV_ALWAYS {
        sums[y - top][c] += values * (y == 0 || y == height - 1 ? 0.5f * halving : halving);
      });
    });
  }

  static bool is_edge(int index, int size) {
    index = reflected(index, size);
    return index == 0 || index == size - 1;
  }

  Floats doubling(int x) const {
    Floats factors;
    for (int i = 0; i < kLanes; ++i) factors[i] = is_edge(x + i, job_.input.width) ? 2 : 1;
    return factors;
  }

  std::vector<Pyramid<kColours>> others_;
};

template <class Grey, class Colour>
void run(const VariableBlurJob& job) {
  if (job.input.colours() == 1) return share_images<Grey>(job, job.input.pixels(), kGrain);
  share_images<Colour>(job, job.input.pixels(), kGrain);
}

}  // namespace

void variable_blur(const VariableBlurJob& job) { run<Mixer<1, false>, Mixer<3, false>>(job); }
void variable_blur_adjoint(const VariableBlurJob& job) { run<Adjoint<1>, Adjoint<3>>(job); }
void variable_blur_slopes(const BlurSlopeJob& job) { run<Mixer<1, true>, Mixer<3, true>>(job); }

}  // namespace fov::FOV_ISA
