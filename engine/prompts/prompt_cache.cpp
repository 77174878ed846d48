#include "engine/prompts/prompt_cache.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "engine/base/log.h"
#include "engine/platform/memory.h"

namespace strata {
namespace {

// History is copied a run at a time. At 25 KB a token one takes under 3 ms.
constexpr int kRunTokens = 1024;

}  // namespace

PromptCache::PromptCache(Backend& backend) : copier_(backend.copier()), tree_(needs_states()) {}

void PromptCache::set_limit(std::optional<uint64_t> bytes) {
  if (!bytes) {
    const double available = static_cast<double>(available_ram_bytes()) + static_cast<double>(tree_.bytes());
    bytes = static_cast<uint64_t>(available * kAutoPromptCacheShare);
  }
  tree_.set_limit(*bytes);
}

PromptCacheStatus PromptCache::status() const {
  PromptCacheStatus status{.limit_bytes = tree_.limit_bytes(), .bytes = tree_.bytes()};
  for (const auto& [id, run] : tree_.runs()) {
    status.conversations += run.children == 0 ? 1 : 0;
    status.states += run.state ? 1 : 0;
    status.tokens += std::ssize(run.tokens);
  }
  return status;
}

void PromptCache::vacate() { before_step(0, std::numeric_limits<int>::max()); }

int PromptCache::resume(std::span<const Token> text, std::span<const int> save_points) {
  // Loading can fail only by removing runs, so this ends.
  PrefixTree::Match match;
  do {
    match = tree_.longest(text);
    tree_.set_tip(match);
    note_use(match, save_points);
  } while (!load_history(match));
  if (match.run == nullptr) return 0;

  if (current_state_ != match.run->id) {
    current_state_ = 0;
    std::optional<Blob>& state = match.run->state;
    copier_.resume(kSequence, match.length, state ? state->bytes() : std::span<uint8_t>());
  }
  return match.length;
}

void PromptCache::note_use(const PrefixTree::Match& match, std::span<const int> save_points) {
  for (Run* run : PrefixTree::path_to(match.run)) {
    if (!needs_states() || run == match.run || std::ranges::binary_search(save_points, run->to())) {
      tree_.touch(*run);
    } else if (run->state) {
      run->outgrown = true;
    }
  }
}

bool PromptCache::load_history(const PrefixTree::Match& match) {
  const std::vector<Run*> path = PrefixTree::path_to(match.run);
  for (size_t i = 0; i < path.size(); ++i) {
    Run& run = *path[i];
    const int needed_to = i + 1 < path.size() ? path[i + 1]->from : match.length;
    if (run.resident_to >= needed_to || !run.history) continue;

    before_step(run.from, run.to());
    if (tree_.tip() != match) return false;
    copier_.load_history(kSequence, run.from, run.to(), run.history->bytes());
    run.resident_to = run.to();
  }
  return true;
}

void PromptCache::before_step(int from, int to) {
  current_state_ = 0;
  const auto in_the_way = [&](const Run& run) {
    return std::max(from, run.from) < std::min(to, run.resident_to);
  };
  std::vector<uint64_t> unsaved;
  for (auto& [id, run] : tree_.runs()) {
    if (in_the_way(run) && !run.history) unsaved.push_back(id);
  }
  for (const uint64_t id : unsaved) save_history(id);
  for (auto& [id, run] : tree_.runs()) {
    if (in_the_way(run)) run.resident_to = std::max(from, run.from);
  }
}

// Or else removes the run. It goes by id, since making room for one run may evict another, or itself.
void PromptCache::save_history(uint64_t id) {
  const Run* wanted = tree_.find(id);
  if (wanted == nullptr) return;
  const uint64_t bytes = copier_.history_bytes(wanted->from, wanted->to());
  const bool has_room = tree_.make_room(Blob::footprint(bytes));
  Run* run = tree_.find(id);
  if (run == nullptr) return;

  std::optional<Blob> blob = has_room ? Blob::allocate(bytes) : std::nullopt;
  if (blob && copier_.save_history(kSequence, run->from, run->to(), blob->bytes())) {
    tree_.store(run->history, std::move(*blob));
  } else {
    tree_.remove(*run);
  }
}

void PromptCache::keep(std::span<const Token> text) {
  const int length = static_cast<int>(text.size());
  if (length <= tree_.tip().length || Blob::footprint(copier_.state_bytes()) > tree_.limit_bytes()) return;
  if (const PrefixTree::Match known = tree_.longest(text); known.length == length) {
    tree_.touch(*known.run);
    return;
  }
  while (tree_.tip().length < length) {
    const std::span<const Token> rest = text.subspan(tree_.tip().length);
    if (!tree_.extend(rest.first(std::min<size_t>(rest.size(), kRunTokens)))) return;
  }
  if (needs_states()) save_state(*tree_.tip().run);
}

void PromptCache::save_state(Run& run) {
  std::optional<Blob> blob = tree_.take_standby();
  if (!blob && tree_.make_room(Blob::footprint(copier_.state_bytes())))
    blob = Blob::allocate(copier_.state_bytes());
  if (!blob) return;
  if (!copier_.save_state(kSequence, blob->bytes())) {
    log::warning("the model's state after {} tokens is not finite, so it is not saved", run.to());
    return;
  }
  tree_.store(run.state, std::move(*blob));
  current_state_ = run.id;
}

void PromptCache::get_ready() {
  if (current_state_ != 0) tree_.prepare_standby(copier_.state_bytes());
}

void PromptCache::release() { tree_.set_tip({}); }

void PromptCache::lose_sequence() {
  release();
  current_state_ = 0;
  std::vector<uint64_t> lost;
  for (auto& [id, run] : tree_.runs()) {
    run.resident_to = run.from;
    if (!run.history) lost.push_back(id);
  }
  for (const uint64_t id : lost) {
    if (Run* run = tree_.find(id)) tree_.remove(*run);
  }
}

void PromptCache::distrust() {
  if (Run* tip = tree_.tip().run) tree_.remove(*PrefixTree::path_to(tip).front());
}

}  // namespace strata
