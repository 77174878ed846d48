#include "engine/experts/chunk_schedule.h"

namespace strata {

ChunkSchedule schedule_chunk(std::span<const int> chosen, int experts,
                             const std::function<bool(int expert)>& is_resident, int experts_per_round) {
  std::vector<int> counts(experts);
  for (const int expert : chosen) ++counts[expert];

  ChunkSchedule schedule{std::vector<int>(chosen.size()), {{}}};
  for (int expert = 0; expert < experts; ++expert) {
    if (counts[expert] == 0) continue;
    const bool resident = is_resident(expert);
    auto& rounds = schedule.rounds;
    if (!resident && (rounds.size() == 1 || std::ssize(rounds.back()) == experts_per_round))
      rounds.emplace_back();
    (resident ? rounds.front() : rounds.back()).push_back({expert, 0, counts[expert]});
  }

  std::vector<int> next(experts);
  int placed = 0;
  for (auto& round : schedule.rounds) {
    for (ChunkSchedule::Run& run : round) {
      next[run.expert] = run.first = placed;
      placed += run.count;
    }
  }
  for (int choice = 0; choice < std::ssize(chosen); ++choice) schedule.order[next[chosen[choice]]++] = choice;
  return schedule;
}

}  // namespace strata
