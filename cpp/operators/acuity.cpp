#include "operators/acuity.h"

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <tuple>

#include "common/cache.h"
#include "operators/tensors.h"

namespace fov {
namespace {

struct Ring {
  int half_width;
  double acuity;
};

// One ring for every distance.
std::vector<Ring> sample_curve(int pathway, int visual_field) {
  std::vector<Ring> samples;
  for (int distance = 0; distance < visual_field; ++distance) {
    samples.push_back({distance + 1, acuity_curve(pathway, distance, visual_field)});
  }
  return samples;
}

// The published transform takes its bins from NumPy 1's bins="auto": the narrower of
// Freedman-Diaconis and Sturges. The curves are monotonic, so the samples are already sorted.
int count_bins(const std::vector<Ring>& samples) {
  const double count = samples.size();
  const auto quantile = [&](double share) {
    const double place = share * (count - 1);
    const double below = samples[place].acuity, above = samples[std::ceil(place)].acuity;
    return below + (above - below) * (place - std::floor(place));
  };
  const double range = std::abs(quantile(1) - quantile(0));
  const double width = std::min(2 * std::abs(quantile(0.75) - quantile(0.25)) / std::cbrt(count),
                                range / (std::log2(count) + 1));
  // Rounding must not add a bin where the quotient is whole, as it is at powers of two.
  return std::ceil(range / width - 1e-9);
}

// Walks the histogram outwards, closing a ring at each bin edge by which it has enough samples.
std::vector<Ring> group_into_rings(const std::vector<Ring>& samples) {
  const int count = samples.size(), least = std::max(count / 16, 1);
  if (count == 1) return samples;
  const int bins = count_bins(samples);
  const double inner = samples.front().acuity, outer = samples.back().acuity;
  const auto bin = [&](int i) {
    return std::min<int>((samples[i].acuity - inner) / (outer - inner) * bins, bins - 1);
  };
  std::vector<Ring> rings;
  double sum = 0;
  for (int begin = 0, end = 1; end <= count; ++end) {
    sum += samples[end - 1].acuity;
    if (end == count || (end - begin >= least && bin(end) != bin(end - 1))) {
      rings.push_back({end, sum / (end - begin)});
      begin = end;
      sum = 0;
    }
  }
  return rings;
}

Retina build_retina(int visual_field, double beta, bool quantize) {
  Retina retina{visual_field, beta, quantize, 0, {}};
  double widest = 0;
  for (const int pathway : {kColour, kGrey}) {
    const std::vector<Ring> samples = sample_curve(pathway, visual_field);
    const std::vector<Ring> rings = group_into_rings(samples);
    Rings& table = retina.rings[pathway];
    for (const Ring& ring : rings) {
      table.half_widths[table.count] = ring.half_width;
      table.acuities[table.count++] = retina.with_falloff(ring.acuity);
    }
    for (const Ring& ring : quantize ? rings : samples) {
      widest = std::max(widest, retina.sigma(ring.acuity));
    }
  }
  retina.radius = std::min<int>(2 * std::ceil(widest), (visual_field - 1) / 2);
  return retina;
}

std::tuple<Tensor, Tensor, int64_t> acuity_tables(int64_t visual_field, double beta,
                                                  bool quantize) {
  const Retina retina = make_retina(visual_field, beta, quantize);
  const auto table = [&](int pathway) {
    std::vector<Ring> rings = sample_curve(pathway, visual_field);
    if (quantize) rings = group_into_rings(rings);
    const Tensor rows =
        torch::stable::empty({static_cast<int64_t>(rings.size()), 3}, ScalarType::Double,
                             std::nullopt, torch::stable::Device(torch::headeronly::kCPU));
    double* cell = static_cast<double*>(rows.mutable_data_ptr());
    for (const Ring& ring : rings) {
      *cell++ = ring.half_width;
      *cell++ = ring.acuity;
      *cell++ = retina.sigma(ring.acuity);
    }
    return rows;
  };
  return {table(kColour), table(kGrey), retina.radius};
}

}  // namespace

Retina make_retina(int64_t visual_field, double beta, bool quantize) {
  require(visual_field >= 1 && visual_field <= kMaxSide, "visual_field must be from 1 to ",
          kMaxSide, ", got ", visual_field);
  require(beta >= 0 && beta <= 1, "beta must be from 0 to 1, got ", beta);
  return cached(std::tuple(visual_field, beta, quantize),
                [&] { return build_retina(visual_field, beta, quantize); });
}

STABLE_TORCH_LIBRARY_IMPL(fovtransforms, CompositeExplicitAutograd, library) {
  library.impl("acuity_tables", TORCH_BOX(&acuity_tables));
}

}  // namespace fov
