// Orders a prefill chunk's work in one layer: which experts run in which round, and where each is read from.
#pragma once

#include <functional>
#include <span>
#include <vector>

namespace strata {

struct ChunkSchedule {
  // An expert with its choices, which are `count` entries of `order` from `first` on.
  struct Run {
    int expert;
    int first;
    int count;
  };

  std::vector<int> order;  // indices of the choices

  // The resident experts make the first round, which may be empty. Each later one is a half ring of absent
  // experts, by rising index so that neighbours can share a copy.
  std::vector<std::vector<Run>> rounds;
};

// `chosen` holds indices below `experts`. An expert that nobody chose is in no round.
ChunkSchedule schedule_chunk(std::span<const int> chosen, int experts,
                             const std::function<bool(int expert)>& is_resident, int experts_per_round);

}  // namespace strata
