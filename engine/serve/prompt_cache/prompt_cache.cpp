#include "engine/serve/prompt_cache/prompt_cache.h"

#include <malloc.h>

#include <algorithm>
#include <cassert>
#include <limits>
#include <tuple>
#include <utility>

#include "engine/base/failure.h"
#include "engine/base/log.h"

namespace strata::serve {
namespace {

// History is copied a run at a time. At 25 KB a token, a run takes under 3 ms.
constexpr int kRunTokens = 1024;

// Images' vectors may take one in so many of the bytes that one state leaves. A token's vector has under half
// the bytes of its history.
constexpr uint64_t kImageShareDivisor = 4;

// A run is loaded whole, so it may reach past the request's own text.
int reservation(int most_tokens) { return most_tokens + kRunTokens; }

// The position up to which the i-th run of `path` is part of a prefix of `length` tokens.
int needed_to(std::span<PrefixTree::Run* const> path, size_t i, int length) {
  return i + 1 < path.size() ? path[i + 1]->from : length;
}

}  // namespace

PromptCache::PromptCache(backend::Backend& backend)
    : backend_(backend),
      copier_(backend.copier()),
      tree_(needs_states()),
      images_(backend),
      budget_(backend),
      sequences_(backend.sequences()) {}

void PromptCache::set_limit(uint64_t bytes) {
  const uint64_t held = tree_.bytes();
  limit_bytes_ = bytes;
  images_.set_limit((bytes - std::min(bytes, Blob::footprint(copier_.state_bytes()))) / kImageShareDivisor);
  tree_.set_limit(bytes - images_.bytes());
  if (tree_.bytes() < held) ::malloc_trim(0);  // Otherwise the heap would keep the small blobs' pages.
}

void PromptCache::keep_image(const std::shared_ptr<ImageVectors>& vectors) {
  images_.keep(vectors);
  tree_.set_limit(limit_bytes_ - images_.bytes());
}

PromptCacheStatus PromptCache::status() const {
  PromptCacheStatus status{.limit_bytes = limit_bytes_,
                           .bytes = tree_.bytes() + images_.bytes(),
                           .images_encoded = images_.encoded()};
  for (const auto& [id, run] : tree_.runs()) {
    status.conversations += run.children == 0 ? 1 : 0;
    status.states += run.has_state() ? 1 : 0;
    status.disk_bytes += run.file ? run.file->bytes() : 0;
    status.tokens += std::ssize(run.tokens);
  }
  return status;
}

bool PromptCache::can_keep() const {
  return tree_.limit_bytes() > 0 && Blob::footprint(copier_.state_bytes()) <= tree_.limit_bytes();
}

void PromptCache::open_disk_cache(DiskCache::Options options) {
  const auto open = [&] { disk_.emplace(std::move(options), copier_).fill(tree_, backend_.context()); };
  if (!can_keep()) return;
  if (const auto failure = failure_of(open))
    log::warning("the prompt cache cannot use the disk: {}", *failure);
}

void PromptCache::save_to_disk() {
  if (!disk_) return;
  if (const auto failure = failure_of([&] { disk_->save(tree_); }))
    log::warning("some prompts are not saved to the disk: {}", *failure);
}

void PromptCache::offload_all() {
  for (int sequence = 0; sequence < std::ssize(sequences_); ++sequence) truncate(sequence, 0);
}

std::optional<KvBudget::Time> PromptCache::idle_deadline() const {
  const auto next = budget_.next_idle();
  return next ? std::optional(next->first) : std::nullopt;
}

// A conversation that would take more than half of the cache stays where it is: saving it would evict the
// others, or fail and lose it.
bool PromptCache::offload_idle(KvBudget::Time now) {
  const auto next = budget_.next_idle();
  if (!next || next->first > now) return false;
  const int sequence = next->second;
  const int length = resident_length(sequence);
  const bool moves = length > 0 && copier_.history_bytes(0, length) <= tree_.limit_bytes() / 2;
  const int tokens = moves ? std::max(0, length - kRunTokens) : length;
  if (!moves || tokens == 0) budget_.settle(sequence);
  truncate(sequence, tokens);
  return true;
}

int PromptCache::resident_length(int sequence) const {
  int length = 0;
  for (const auto& [id, run] : tree_.runs()) {
    if (run.resident_to[sequence] > run.from) length = std::max(length, run.resident_to[sequence]);
  }
  return length;
}

void PromptCache::truncate(int sequence, int tokens) {
  if (tokens >= backend_.held_tokens(sequence)) return;
  before_step(sequence, tokens, std::numeric_limits<int>::max());
  backend_.truncate(sequence, tokens);
}

void PromptCache::make_room() {
  while (const auto needed = budget_.needed_truncation()) truncate(needed->sequence, needed->tokens);
}

bool PromptCache::has_room_for(int most_tokens) const {
  return budget_.has_room_for(reservation(most_tokens));
}

bool PromptCache::make_room_for_chunk(std::optional<int> chunk_tokens) {
  if (!budget_.allows_chunk(chunk_tokens)) return false;
  budget_.set_chunk(chunk_tokens);
  make_room();
  return true;
}

PromptCache::Resumed PromptCache::resume(std::string_view scope, std::span<const Token> text, bool reuse,
                                         std::span<const int> save_points, int most_tokens) {
  PrefixTree::Match match = reuse ? tree_.longest(scope, text) : PrefixTree::Match();
  const int sequence = choose_sequence(match, static_cast<int>(text.size()));
  budget_.reserve(sequence, reservation(most_tokens));
  try {
    match = restore(sequence, scope, text, match, save_points);
  } catch (const std::exception&) {
    lose_sequence(sequence);
    throw;
  }
  sequences_[sequence].scope = scope;
  sequences_[sequence].last_request = ++requests_;
  return {sequence, match.length};
}

// Returns what it could restore, since making room may evict a part of the match.
PrefixTree::Match PromptCache::restore(int sequence, std::string_view scope, std::span<const Token> text,
                                       PrefixTree::Match match, std::span<const int> save_points) {
  tree_.set_tip(sequence, match);
  make_room();
  if (tree_.tip(sequence) != match) match = tree_.longest(scope, text);
  for (;; match = tree_.longest(scope, text)) {
    tree_.set_tip(sequence, match);
    note_use(match, save_points);
    const int loaded = load_history(sequence, match);
    if (loaded == match.length && load_state(sequence, match)) return match;
    text = text.first(loaded);
  }
}

// False if its file cannot be read, and the run has gone.
bool PromptCache::load_state(int sequence, const PrefixTree::Match& match) {
  uint64_t& current_state = sequences_[sequence].current_state;
  if (match.run == nullptr || current_state == match.run->id) return true;
  current_state = 0;
  std::optional<Blob> read;
  if (match.run->file && needs_states()) {
    DiskCache::Reader reader(*disk_);
    reader.expect(match.run->file, match.run->file->state);
    read = reader.take();
    if (!read) {
      tree_.remove(*match.run);
      return false;
    }
  }
  std::optional<Blob>& state = read ? read : match.run->state;
  copier_.resume(sequence, match.length, state ? state->bytes() : std::span<uint8_t>());
  return true;
}

// Chooses the free sequence that needs the least copying: it holds much of the prefix, and little else that
// the prompt would overwrite. A tie goes to one that has memory already, and then to the one that has been
// free the longest.
int PromptCache::choose_sequence(const PrefixTree::Match& match, int text_length) {
  const std::vector<Run*> path = PrefixTree::path_to(match.run);
  const auto copies = [&](int sequence) {
    const auto held = [&](const Run& run, int to) {
      return std::max(0, std::min(run.resident_to[sequence], to) - run.from);
    };
    int useful = 0;
    for (size_t i = 0; i < path.size(); ++i) useful += held(*path[i], needed_to(path, i, match.length));
    int all = 0;
    for (const auto& [id, run] : tree_.runs()) all += held(run, text_length);
    return std::tuple((match.length - useful) + (all - useful), backend_.held_tokens(sequence) == 0,
                      sequences_[sequence].last_request);
  };
  int best = -1;
  for (int sequence = 0; sequence < std::ssize(sequences_); ++sequence) {
    if (budget_.is_free(sequence) && (best < 0 || copies(sequence) < copies(best))) best = sequence;
  }
  assert(best >= 0);
  return best;
}

void PromptCache::note_use(const PrefixTree::Match& match, std::span<const int> save_points) {
  for (Run* run : PrefixTree::path_to(match.run)) {
    if (!needs_states() || run == match.run || std::ranges::binary_search(save_points, run->to())) {
      tree_.touch(*run);
    } else if (run->has_state()) {
      run->superseded = true;
    }
  }
}

// Returns the length that could be loaded. That is less than the match's if there was no room to pass a run
// from one sequence to another, or to save one that the match itself relies on.
int PromptCache::load_history(int sequence, const PrefixTree::Match& match) {
  const std::vector<Run*> path = PrefixTree::path_to(match.run);
  const auto lacks = [&](size_t i) {
    return path[i]->resident_to[sequence] < needed_to(path, i, match.length);
  };
  // Loading one run can displace the next from the sequence, so the reader gets all from the first that
  // lacks.
  size_t first = 0;
  while (first < path.size() && !lacks(first)) ++first;
  std::optional<DiskCache::Reader> reader;
  for (size_t i = first; i < path.size() && path[i]->file; ++i)
    (reader ? *reader : reader.emplace(*disk_)).expect(path[i]->file, path[i]->file->history);

  for (size_t i = first; i < path.size(); ++i) {
    Run& run = *path[i];
    const int from = run.from;
    std::optional<Blob> read = run.file && reader ? reader->take() : std::nullopt;
    if (!lacks(i)) continue;
    if (run.file && !read) {
      tree_.remove(run);
      return from;
    }
    if (!read && !run.history && !save_history(run.id)) return from;

    before_step(sequence, from, run.to());
    if (tree_.tip(sequence) != match) return tree_.tip(sequence).length;
    copier_.load_history(sequence, from, run.to(), (read ? read : run.history)->bytes());
    run.resident_to[sequence] = run.to();
  }
  return match.length;
}

void PromptCache::before_step(int sequence, int from, int to) {
  sequences_[sequence].current_state = 0;
  const auto overwritten = [&](const Run& run) {
    return std::max(from, run.from) < std::min(to, run.resident_to[sequence]);
  };
  std::vector<uint64_t> unsaved;
  for (auto& [id, run] : tree_.runs()) {
    if (overwritten(run) && !run.history && !run.file) unsaved.push_back(id);
  }
  for (const uint64_t id : unsaved) {
    if (!save_history(id)) remove(id);
  }
  for (auto& [id, run] : tree_.runs()) {
    if (overwritten(run)) run.resident_to[sequence] = std::max(from, run.from);
  }
}

// It takes an id and not a pointer, since making room may evict any run, this one included.
bool PromptCache::save_history(uint64_t id) {
  const Run* wanted = tree_.find(id);
  if (wanted == nullptr) return false;
  const uint64_t bytes = copier_.history_bytes(wanted->from, wanted->to());
  if (!tree_.make_room(Blob::footprint(bytes))) return false;
  Run* run = tree_.find(id);
  if (run == nullptr) return false;

  std::optional<Blob> blob = Blob::allocate(bytes);
  if (!blob || !copier_.save_history(run->owner, run->from, run->to(), blob->bytes())) return false;
  tree_.store(run->history, std::move(*blob));
  return true;
}

void PromptCache::remove(uint64_t id) {
  if (Run* run = tree_.find(id)) tree_.remove(*run);
}

void PromptCache::keep(int sequence, std::span<const Token> text) {
  const PrefixTree::Match& tip = tree_.tip(sequence);
  const int length = static_cast<int>(text.size());
  if (length <= tip.length || !can_keep()) return;
  const std::string& scope = sequences_[sequence].scope;
  if (const PrefixTree::Match known = tree_.longest(scope, text); known.length == length) {
    tree_.touch(*known.run);
    return;
  }
  while (tip.length < length) {
    if (!tree_.extend(sequence, scope, text.subspan(tip.length, std::min(length - tip.length, kRunTokens))))
      return;
  }
  if (needs_states()) save_state(sequence, *tip.run);
}

void PromptCache::save_state(int sequence, Run& run) {
  if (!tree_.make_room(Blob::footprint(copier_.state_bytes()))) return;
  std::optional<Blob> blob = Blob::allocate(copier_.state_bytes());
  if (!blob) return;
  if (!copier_.save_state(sequence, blob->bytes())) {
    log::warning("the model's state after {} tokens is not finite, so it is not saved", run.to());
    return;
  }
  tree_.store(run.state, std::move(*blob));
  sequences_[sequence].current_state = run.id;
}

void PromptCache::checkpoint(int sequence, int length) {
  if (!needs_states() || !can_keep()) return;
  Sequence& own = sequences_[sequence];
  if (!own.checkpoint) own.checkpoint = Blob::allocate(copier_.state_bytes());
  own.checkpoint_length =
      own.checkpoint && copier_.save_state(sequence, own.checkpoint->bytes()) ? length : 0;
}

bool PromptCache::roll_back(int sequence, int length) {
  Sequence& own = sequences_[sequence];
  if (!own.checkpoint || own.checkpoint_length != length || length == 0) return false;
  copier_.resume(sequence, length, own.checkpoint->bytes());
  return true;
}

void PromptCache::release(int sequence) {
  backend_.abandon_chunk(sequence);
  sequences_[sequence].checkpoint.reset();
  tree_.set_tip(sequence, {});
  budget_.release(sequence);
}

void PromptCache::lose_sequence(int sequence) {
  release(sequence);
  sequences_[sequence].current_state = 0;
  std::vector<uint64_t> lost;
  for (auto& [id, run] : tree_.runs()) {
    run.resident_to[sequence] = run.from;
    if (!run.history && !run.file && run.owner == sequence) lost.push_back(id);
  }
  for (const uint64_t id : lost) remove(id);
}

void PromptCache::discard_prefix(int sequence) {
  const std::vector<Run*> path = PrefixTree::path_to(tree_.tip(sequence).run);
  if (path.empty()) return;
  if (std::error_code ignored; path.front()->file) std::filesystem::remove(path.front()->file->path, ignored);
  tree_.remove(*path.front());
}

}  // namespace strata::serve
