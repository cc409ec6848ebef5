// The variable blur works on tiles one vector wide. These read and write a tile's pixels, and find
// the levels that it needs.
#pragma once

#include <vector>

#include "common/blur_filters.h"
#include "cpu/pixels.h"
#include "cpu/threads.h"

namespace fov::FOV_ISA {

// Within a tile, a level is left out of the groups of rows that do not need it.
constexpr int kTileRows = 64, kGroupRows = 8;

struct Tile {
  Span rows, columns;

  Tile widened(int margin) const { return {rows.widened(margin), columns.widened(margin)}; }
};

// The index-th stretch of `length`, cut to `span`.
FOV_INLINE Span stretch(int index, int length, Span span) {
  return Span{index * length, (index + 1) * length} & span;
}

FOV_INLINE Span joined(Span a, Span b) {
  if (a.empty() || b.empty()) return a.empty() ? b : a;
  return {lesser(a.begin, b.begin), greater(a.end, b.end)};
}

template <class Function>
FOV_INLINE void for_each_tile(Span rows, int width, Function function) {
  for (int x = 0; x < width; x += kLanes) function(Tile{rows, {x, lesser(x + kLanes, width)}});
}

// Calls function(y, count) for each row, with the count of a whole tile as a constant.
template <class Function>
FOV_INLINE void for_each_row(Tile tile, Function function) {
  if (tile.columns.size() == kLanes) {
    for (int y = tile.rows.begin; y < tile.rows.end; ++y) function(y, kLanes);
  } else {
    const int count = lesser(tile.columns.size(), kLanes - 1);
    for (int y = tile.rows.begin; y < tile.rows.end; ++y) function(y, count);
  }
}

// Calls function(image n), with its usual layouts as constants.
template <int kColours, class Function>
FOV_INLINE void with_colours(const Images& images, int64_t n, Function function) {
  with_image(images, n, [&](auto image) FOV_ALWAYS {
    if (kColours == 1) {
      image.channels = 1;
      return function(image);
    }
    with_known_layout(image, image, [&](auto known, auto) FOV_ALWAYS { function(known); });
  });
}

// Calls function(y, sigmas) for each row. Lanes past the image repeat its last column.
template <class Function>
FOV_INLINE void for_each_sigma(const Image<float> sigma, Tile tile, Function function) {
  const Span columns = tile.columns;
  if (sigma.column_stride == 1 && columns.size() == kLanes) {
    for (int y = tile.rows.begin; y < tile.rows.end; ++y) {
      function(y, load<Floats>(&sigma.at(0, y, columns.begin)));
    }
    return;
  }
  for (int y = tile.rows.begin; y < tile.rows.end; ++y) {
    Floats values = broadcast(sigma.at(0, y, columns.end - 1));
    if (sigma.column_stride != 0) {
      for (int i = 0; i < columns.size(); ++i) values[i] = sigma.at(0, y, columns.begin + i);
    }
    function(y, values);
  }
}

// Reads kColours vectors for each row, and puts them `spacing` apart.
template <int kColours>
__attribute__((noinline)) void load_tile(const Images& images, int64_t n, Tile tile, Floats* target,
                                         int spacing = 1) {
  with_colours<kColours>(images, n, [&](const auto image) FOV_ALWAYS {
    for_each_row(tile, [&](int y, int count) FOV_ALWAYS {
      Floats colours[3];
      load_pixels(image, y, tile.columns.begin, count, colours);
      for (int c = 0; c < kColours; ++c, target += spacing) *target = colours[c];
    });
  });
}

template <int kColours>
__attribute__((noinline)) void store_tile(const Images& images, int64_t n, Tile tile,
                                          const Floats* source) {
  with_colours<kColours>(images, n, [&](const auto image) FOV_ALWAYS {
    for_each_row(tile, [&](int y, int count) FOV_ALWAYS {
      store_pixels(image, y, tile.columns.begin, count,
                   {source[0], source[1 % kColours], source[2 % kColours]});
      source += kColours;
    });
  });
}

// The set of segments that each group of rows needs, in each column of tiles.
class Survey {
 public:
  explicit Survey(Shape shape)
      : across_(divide_up(shape.width, kLanes)),
        down_(divide_up(shape.height, kGroupRows)),
        segments_(int64_t{across_} * down_) {}

  // Returns whether every sigma is a number.
  bool take(const Image<float> sigma, const LevelScale scale, int threads) {
    std::atomic<bool> numbers = true;
    run_tasks(down_, threads, [&] {
      return [&](int group) {
        uint32_t* found = &segments_[int64_t{group} * across_];
        Ints spoiled = {};
        const int ahead = (group + 2) * kGroupRows <= sigma.height ? kGroupRows : 0;
        for_each_tile(stretch(group, kGroupRows, {0, sigma.height}), sigma.width, [&](Tile tile) {
          Ints sets = {};
          for_each_sigma(sigma, tile, [&](int y, Floats values) FOV_ALWAYS {
            __builtin_prefetch(&sigma.at(0, y + ahead, tile.columns.begin));
            sets |= (Ints{} + 1) << scale.segment<Ints>(values);
            spoiled |= values != values;
          });
          *found++ = any_bits(sets);
        });
        if (any_bits(spoiled)) numbers = false;
      };
    });
    return numbers;
  }

  // The groups of rows that need any of `segments` where they meet `area`, and those between them.
  Span rows(uint32_t segments, Tile area) const {
    Span groups =
        Span{area.rows.begin / kGroupRows, divide_up(area.rows.end, kGroupRows)} & Span{0, down_};
    const Span columns =
        Span{area.columns.begin / kLanes, divide_up(area.columns.end, kLanes)} & Span{0, across_};
    const auto needs_none = [&](int group) {
      uint32_t found = 0;
      for (int x = columns.begin; x < columns.end; ++x) found |= of_group(group, x);
      return (found & segments) == 0;
    };
    while (!groups.empty() && needs_none(groups.begin)) ++groups.begin;
    while (!groups.empty() && needs_none(groups.end - 1)) --groups.end;
    return {groups.begin * kGroupRows, groups.end * kGroupRows};
  }

  uint32_t of_group(int group, int column) const {
    return segments_[int64_t{group} * across_ + column];
  }

 private:
  template <int kStep = kLanes / 2>
  static FOV_INLINE uint32_t any_bits(Ints values) {
    const Floats bits = bit_cast<Floats>(values);
    values |= bit_cast<Ints>(shuffle(bits, bits, [](int i) { return i ^ kStep; }));
    if constexpr (kStep > 1) return any_bits<kStep / 2>(values);
    return values[0];
  }

  int across_, down_;
  std::vector<uint32_t> segments_;
};

// The rows of a tile that need each level.
class Needs {
 public:
  // The tile may have a group of rows more, above and below.
  FOV_INLINE Needs(const Survey& survey, Tile tile) : rows_(tile.rows) {
    for (int i = 0; i * kGroupRows < rows_.size(); ++i) {
      groups_[i] = survey.of_group(rows_.begin / kGroupRows + i, tile.columns.begin / kLanes);
      all_ |= groups_[i];
    }
  }

  // The rows that need any of these segments, and those between them.
  Span rows(uint32_t segments) const {
    uint32_t groups = 0;
    for (int i = 0; i < kGroups; ++i) groups |= uint32_t{(groups_[i] & segments) != 0} << i;
    if (groups == 0) return {0, 0};
    const int begin = __builtin_ctz(groups), end = 32 - __builtin_clz(groups);
    return Span{rows_.begin + begin * kGroupRows, rows_.begin + end * kGroupRows} & rows_;
  }

  // Calls function(level, rows) for those of `levels` that are needed.
  template <class Function>
  FOV_INLINE void for_each(Span levels, Function function) const {
    levels = levels & Span{2 * __builtin_ctz(all_) - 1, 2 * (32 - __builtin_clz(all_))};
    for (int level = levels.begin; level < levels.end; ++level) {
      if (all_ & segments_of(level)) function(level, rows(segments_of(level)));
    }
  }

 private:
  static constexpr int kGroups = kTileRows / kGroupRows + 2;
  Span rows_;
  uint32_t groups_[kGroups] = {}, all_ = 0;
};

constexpr Span kFineLevels{0, kFirstCoarse}, kCoarseLevels{kFirstCoarse, kMostBlurLevels};
// One segment has levels of both kinds.
constexpr uint32_t kFineSegments = (2u << kFirstCoarse / 2) - 1,
                   kCoarseSegments = ~(kFineSegments >> 1);

}  // namespace fov::FOV_ISA
