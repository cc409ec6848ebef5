// The variable blur's gradient in the images: tiles spread their gradients over the coarse levels,
// and the pyramid collapses. Then they spread through the fine levels, and gather from the pyramid.
#include "cpu/blur_open_tiles.h"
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
    this->for_all_bands([&](Span rows) { gather(rows); });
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
    const Span coarse = needs.rows(kCoarseSegments);
    if (coarse.empty()) return;
    Lookahead ahead(tile, job_.input);
    ahead.add(job_.input, n_);
    ahead.add(job_.sigma, n_);
    tile.rows = coarse;
    Floats positions[kTileRows], gradients[kTileRows][kColours];
    this->for_each_position(tile, [&](int y, Floats position)
                                      FOV_ALWAYS { positions[y - tile.rows.begin] = position; });
    load_tile<kColours>(job_.input, n_, tile, gradients[0]);
    Halfway<kColours> halfway;
    needs.for_each(kCoarseLevels, [&](int level, Span rows) {
      const Tile area = filters_.expanding(level).reads({rows, tile.columns});
      const int skipped = rows.begin - tile.rows.begin;
      spread_down(filters_.down->expanding(level), LevelWeight(level), rows, positions + skipped,
                  gradients + skipped, halfway.start(area.rows), ahead);
      halfway.spread(pyramid[level], filters_.across->expanding(level).transposed, tile.columns,
                     area);
    });
  }

  // Writes a coarse level's share of `rows` to its lines. The four under way stay in registers.
  __attribute__((noinline)) static void spread_down(const Filter& down, const LevelWeight weight,
                                                    Span rows, const Floats* positions,
                                                    const Floats (*gradients)[kColours],
                                                    const Lines lines, Lookahead& ahead) {
    const int* firsts = down.firsts.data();
    const float* taps = &down.weights[4 * rows.begin];
    Floats sums[4][kColours] = {};
    for (int line = lines.span.begin, y = rows.begin; line < lines.span.end; ++line) {
      for (; y < rows.end && firsts[y] == line; ++y, taps += 4, ++gradients) {
        const Floats share = weight.at(*positions++);
        Floats shares[kColours];
        for (int c = 0; c < kColours; ++c) shares[c] = share_of((*gradients)[c], share);
        FOV_UNROLL
        for (int k = 0; k < 4; ++k) {
          const Floats tap = in_register(broadcast(taps[k]));
          for (int c = 0; c < kColours; ++c) sums[k][c] += tap * shares[c];
        }
        ahead.at_row(y);
      }
      FOV_UNROLL
      for (int c = 0; c < kColours; ++c) {
        lines[line][c] = sums[0][c];
        for (int k = 0; k < 4; ++k) sums[k][c] = k < 3 ? sums[k + 1][c] : Floats{};
      }
    }
  }

  void gather(Span rows) const {
    OpenTiles<kColours> open(rows, job_.input.width);
    for_each_tile(rows, job_.input.width, [&](Tile tile) {
      Lookahead ahead(tile, job_.input);
      ahead.add(job_.output, n_);
      spread_fine(tile, open, ahead);
      open.advance([&](Tile closed, Floats* sums) {
        gather_coarse(closed, sums);
        store_tile<kColours>(job_.output, n_, closed, sums);
      });
    });
  }

  void gather_coarse(Tile tile, Floats* sums) const {
    const Plane<kColours>& first = pyramid_[kFirstCoarse];
    if (first.empty() || !pyramid_.matters(tile)) return;
    Halfway<kColours> halfway;
    const BandPair bands = filters_.unmaking(kFirstCoarse);
    filter_lines<kColours, true>(bands.down, halfway.read(first, bands, tile),
                                 {sums, tile.rows, kColours});
  }

  // The pixels of a tile and of the rows that reach it. Going down, a reflected blur is its own
  // adjoint if the image's first and last rows are doubled before it, and halved after.
  struct Column {
    Span rows;
    Floats positions[kPatchRows], gradients[kPatchRows][kColours];
  };

  void read(Column& column, Span columns) const {
    const Span rows = column.rows, inside = rows & rows_;
    this->for_each_position({inside, columns}, [&](int y, Floats position) FOV_ALWAYS {
      column.positions[y - rows.begin] = position;
    });
    load_tile<kColours>(job_.input, n_, {inside, columns},
                        column.gradients[inside.begin - rows.begin]);
    for_each_edge(inside, [&](int y) {
      for (Floats& gradient : column.gradients[y - rows.begin]) gradient *= 2;
    });
    for (int y = rows.begin; y < rows.end; ++y) {
      if (inside.contains(y)) continue;
      // Rows that only round the count up may be reflected from outside these, and go unused.
      const int source = greater(reflected(y, rows_.end), inside.begin) - rows.begin;
      column.positions[y - rows.begin] = column.positions[source];
      std::copy_n(column.gradients[source], kColours, column.gradients[y - rows.begin]);
    }
  }

  template <class Function>
  void for_each_edge(Span rows, Function function) const {
    if (rows_.end == 1) return;
    for (int y : {0, rows_.end - 1}) {
      if (rows.contains(y)) function(y);
    }
  }

  void spread_fine(Tile tile, OpenTiles<kColours>& open, Lookahead& ahead) const {
    const Needs needs(survey_, {tile.rows.widened(kGroupRows) & rows_, tile.columns});
    const Span fine = needs.rows(kFineSegments);
    if (fine.empty()) return;
    ahead.add(job_.input, n_);
    ahead.add(job_.sigma, n_);
    const auto reached = [&](Span rows, int radius) {
      rows = rows.widened(round_up(radius, kRowsDown)) & tile.rows;
      return Span{rows.begin, round_up(rows.end, kRowsDown)};
    };
    Column column;
    column.rows = reached(fine, kMaxFineRadius).widened(kMaxFineRadius);
    read(column, tile.columns);
    const int top = column.rows.begin;

    FineColumns columns(tile);
    Span spans[kFirstCoarse] = {};
    Floats weights[kFirstCoarse][kPatchRows];
    needs.for_each(kFineLevels, [&](int level, Span needy) {
      spans[level] = reached(needy, fine_radius(level));
      if (spans[level].empty()) return;
      columns.want(level, spans[level]);
      const LevelWeight weight(level);
      const Span sources = spans[level].widened(fine_radius(level));
      for (int i = sources.begin - top; i < sources.end - top; ++i) {
        weights[level][i] = weight.at(column.positions[i]);
      }
    });
    for (int c = 0; c < kColours; ++c) {
      for (int level = 0; level < kFirstCoarse; ++level) {
        const Span rows = spans[level];
        if (rows.empty()) continue;
        const Floats* shares = &weights[level][rows.begin - top];
        const auto* gradients = &column.gradients[rows.begin - top];
        Floats* target = columns.at(level, rows.begin);
        const auto weigh = [=](int i) FOV_ALWAYS { return share_of(gradients[i][c], shares[i]); };
        const auto keep = [=](int i, Floats values) FOV_ALWAYS { target[i] = values; };
        blur_down<kColours>(level, rows.size(), ahead, weigh, keep);
        for_each_edge(rows, [&](int y) { *columns.at(level, y) *= 0.5f; });
      }
      Floats* sums[2 * kFineReach + 1];
      for (int i = 0; i <= 2 * kFineReach; ++i) sums[i] = open.sums(i - kFineReach) + c;
      columns.spread_across([=](int y, const auto& row) FOV_ALWAYS {
        FOV_UNROLL
        for (int i = 0; i <= 2 * kFineReach; ++i) {
          sums[i][(y - tile.rows.begin) * kColours] += row[i];
        }
      });
    }
  }

  std::vector<Pyramid<kColours>> others_;
};

}  // namespace

void variable_blur_adjoint(const VariableBlurJob& job) { run_workers<Adjoint<1>, Adjoint<3>>(job); }

}  // namespace fov::FOV_ISA
