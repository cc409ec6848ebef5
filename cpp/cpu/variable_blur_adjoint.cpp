// The variable blur's gradient in the images: tiles spread their gradients over the coarse levels,
// the pyramid collapses, and tiles gather from it and through the fine levels.
#include "cpu/blur_worker.h"

namespace fov::FOV_ISA {
namespace {

template <int kColours>
class Adjoint : BlurWorker<kColours> {
  using Base = BlurWorker<kColours>;
  using Base::filters_, Base::job_, Base::n_, Base::pyramid_, Base::rows_, Base::survey_,
      Base::threads_;

 public:
  Adjoint(const VariableBlurJob& job, int threads) : Base(job, threads) {
    for (int share = 1; share < threads; ++share)
      others_.emplace_back(job.input, filters_, survey_);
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
        if (share > 0) pyramid.plan(rows, /*sources=*/false);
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
    const Span coarse = needs.rows(~(kFineSegments >> 1));
    if (coarse.empty()) return;
    Lookahead ahead(tile, job_.input);
    ahead.add(job_.sigma, n_);
    tile.rows = coarse;
    Floats positions[kTileRows], gradients[kTileRows][kColours], weighted[kTileRows][kColours];
    this->for_each_position(tile, [&](int y, Floats position)
                                      FOV_ALWAYS { positions[y - tile.rows.begin] = position; });
    load_tile<kColours>(job_.input, n_, tile, gradients[0]);
    Halfway<kColours> halfway;
    needs.for_each(kCoarseLevels, [&](int level, Span rows) {
      const LevelWeight weight(level);
      for (int i = 0; i < rows.size(); ++i) {
        const int row = rows.begin - tile.rows.begin + i;
        ahead.at_row(i);
        const Floats position = positions[row], share = weight.at(position);
        FOV_UNROLL
        for (int c = 0; c < kColours; ++c) {
          weighted[i][c] = share != 0 ? share * gradients[row][c] : Floats{};
        }
      }
      const Tile area = filters_.expanding(level).reads({rows, tile.columns});
      const BandPair bands = filters_.spreading(level);
      filter_lines<kColours>(bands.down, {weighted[0], rows, kColours}, halfway.start(area.rows));
      halfway.spread(pyramid[level], bands.across, tile.columns, area);
    });
  }

  void gather(Tile tile) const {
    Lookahead ahead(tile, job_.input);
    ahead.add(job_.output, n_);
    Floats sums[kTileRows][kColours];
    const Plane<kColours>& first = pyramid_[kFirstCoarse];
    if (first.empty() || !pyramid_.matters(tile)) {
      clear(sums[0], {0, tile.rows.size() * kColours});
    } else {
      Halfway<kColours> halfway;
      const BandPair bands = filters_.unmaking(kFirstCoarse);
      filter_lines<kColours>(bands.down, halfway.read(first, bands, tile),
                             {sums[0], tile.rows, kColours});
    }
    gather_fine(tile, sums, ahead);
    store_tile<kColours>(job_.output, n_, tile, sums[0]);
  }

  // A reflected blur is its own adjoint, if the image's edges are doubled before and halved after.
  void gather_fine(Tile tile, Floats (*sums)[kColours], Lookahead& ahead) const {
    const Needs needs(survey_, tile, kMaxFineRadius);
    const Tile area{needs.rows(kFineSegments), tile.columns};
    if (area.rows.empty()) return;
    const int top = tile.rows.begin, height = job_.input.height;
    ahead.add(job_.input, n_);
    ahead.add(job_.sigma, n_);
    const Patch<kColours> gradients(job_.input, n_, area);
    const Patch<1> sigma(job_.sigma, n_, area);
    const Span around = area.rows.widened(kMaxFineRadius);
    Floats positions[kPatchRows][kPatchVectors], across[kPatchVectors];
    float down[kPatchRows];
    for (int y = around.begin; y < around.end; ++y) {
      down[y - around.begin] = is_edge(y, height) ? 2 : 1;
      for (int i = 0; i < kPatchVectors; ++i) {
        positions[y - around.begin][i] = job_.scale.template position<Lanes>(sigma.at(y, 0, i));
      }
    }
    for (int i = 0; i < kPatchVectors; ++i)
      across[i] = doubling(tile.columns.begin - kPatchMargin + i * kLanes);
    const Floats halving = 1 / shifted<0>(across);
    needs.for_each(kFineLevels, [&](int level, Span rows) {
      const LevelWeight weight(level);
      const Span reach = rows.widened(fine_radius(level));
      Floats shares[kPatchRows][kPatchVectors];
      for (int k = reach.begin - around.begin; k < reach.end - around.begin; ++k) {
        for (int i = 0; i < kPatchVectors; ++i)
          shares[k][i] = weight.at(positions[k][i]) * (down[k] * across[i]);
      }
      const auto read = [&, around](int y, int c, Floats(&row)[kPatchVectors]) FOV_ALWAYS {
        for (int i = 0; i < kPatchVectors; ++i)
          row[i] = shares[y - around.begin][i] * gradients.at(y, c, i);
      };
      blur_fine<kColours>(level, rows, read, [=, &ahead](int y, int c, Floats values) FOV_ALWAYS {
        sums[y - top][c] += values * (y == 0 || y == height - 1 ? 0.5f * halving : halving);
        if (c == 0) ahead.at_row(y);
      });
    });
  }

  static bool is_edge(int index, int size) {
    index = reflected(index, size);
    return index == 0 || index == size - 1;
  }

  Floats doubling(int x) const {
    Floats factors = broadcast(1);
    if (x > 0 && x + kLanes < job_.input.width) return factors;
    for (int i = 0; i < kLanes; ++i) factors[i] = is_edge(x + i, job_.input.width) ? 2 : 1;
    return factors;
  }

  std::vector<Pyramid<kColours>> others_;
};

}  // namespace

void variable_blur_adjoint(const VariableBlurJob& job) { run_workers<Adjoint<1>, Adjoint<3>>(job); }

}  // namespace fov::FOV_ISA
