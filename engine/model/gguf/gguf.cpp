#include "engine/model/gguf/gguf.h"

#include <algorithm>
#include <unordered_map>

#include "engine/base/error.h"
#include "engine/base/platform/memory.h"
#include "engine/base/strings.h"
#include "engine/model/gguf/shard.h"

namespace strata::gguf {
namespace {

constexpr std::string_view kRefetch = "download all the shards again, from one place";

// What a shard says about its set.
struct Split {
  int64_t index = 0;
  int64_t count = 1;
  int64_t tensors = 0;

  bool operator==(const Split&) const = default;
};

Split split_of(const Shard& shard) {
  // A merged file keeps the key, as 0.
  if (!shard.has("split.count") || shard.integer("split.count") <= 1) {
    return {.tensors = std::ssize(shard.tensors())};
  }
  return {shard.integer("split.no"), shard.integer("split.count"), shard.integer("split.tensors.count")};
}

std::string shard_suffix(int64_t index, int64_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", static_cast<uint64_t>(index) + 1, count);
}

// The path that the set's names begin with. A link may have any name if its target has a shard's.
std::string stem_of(const Shard& shard, const Split& split) {
  const std::string suffix = shard_suffix(split.index, split.count);
  std::error_code unresolved;
  for (const std::string path : {shard.path(), std::filesystem::canonical(shard.path(), unresolved)}) {
    if (path.ends_with(suffix)) return path.substr(0, path.size() - suffix.size());
  }
  throw Error("{} is one shard of {}, so its name must end in {}; restore the shards' original names",
              shard.name(), split.count, suffix);
}

std::vector<Shard> open_set(const std::filesystem::path& any_shard) {
  std::vector<Shard> shards;
  Shard given(any_shard);
  const Split split = split_of(given);
  if (split.count == 1) {
    shards.push_back(std::move(given));
    return shards;
  }

  const std::string stem = stem_of(given, split);
  for (int64_t index = 0; index < split.count; ++index) {
    const std::filesystem::path path = stem + shard_suffix(index, split.count);
    if (std::error_code failure; !std::filesystem::exists(path, failure) && !failure) {
      throw Error("shard {} of {} is missing: {}; download it into the same folder", index + 1, split.count,
                  printable(path.native(), path.native().size()));
    }
    const Split found = split_of(shards.emplace_back(path));
    if (found != Split{index, split.count, split.tensors}) {
      throw Error(
          "{} does not belong with {}: it is shard {} of {} in a set of {} tensors, not {} of {} in a set of "
          "{}; {}",
          shards.back().name(), given.name(), static_cast<uint64_t>(found.index) + 1, found.count,
          found.tensors, index + 1, split.count, split.tensors, kRefetch);
    }
  }
  return shards;
}

}  // namespace

struct Files::State {
  std::vector<Shard> shards;
  std::vector<Tensor> tensors;
  std::unordered_map<std::string_view, const Tensor*> by_name;

  explicit State(const std::filesystem::path& any_shard) : shards(open_set(any_shard)) {
    for (size_t index = 0; index < shards.size(); ++index) {
      for (const Tensor& tensor : shards[index].tensors()) tensors.emplace_back(tensor).shard = index;
    }
    for (const Tensor& tensor : tensors) {
      const auto [earlier, fresh] = by_name.emplace(tensor.name, &tensor);
      if (!fresh) refuse_duplicate(*earlier->second, tensor);
    }
    if (const int64_t expected = split_of(first()).tensors; expected != std::ssize(tensors)) {
      throw Error("the shards of {} hold {} tensors, not {}, so they come from different sets; {}",
                  first().name(), tensors.size(), expected, kRefetch);
    }
  }

  // The only one with the model's keys.
  [[nodiscard]] const Shard& first() const { return shards.front(); }

  [[noreturn]] void refuse_duplicate(const Tensor& one, const Tensor& other) const {
    if (one.shard == other.shard) {
      throw Error("{} is damaged: tensor {} occurs twice; download it again", shards[one.shard].name(),
                  printable(one.name));
    }
    throw Error("tensor {} is in both {} and {}, so they come from different sets; {}", printable(one.name),
                shards[one.shard].name(), shards[other.shard].name(), kRefetch);
  }
};

Files::Files(const std::filesystem::path& any_shard) : state_(std::make_unique<State>(any_shard)) {}
Files::Files(Files&&) noexcept = default;
Files& Files::operator=(Files&&) noexcept = default;
Files::~Files() = default;

const std::filesystem::path& Files::path() const { return state_->first().path(); }
std::span<const Tensor> Files::tensors() const { return state_->tensors; }

const Tensor* Files::find(std::string_view name) const {
  const auto found = state_->by_name.find(name);
  return found == state_->by_name.end() ? nullptr : found->second;
}

void Files::read(const Tensor& tensor, uint64_t offset, std::span<uint8_t> out) const {
  const Shard& shard = state_->shards.at(tensor.shard);
  if (offset > tensor.bytes || out.size() > tensor.bytes - offset) {
    throw Error("{}: tensor {} has {} bytes, too few to read {} at offset {}", shard.name(),
                printable(tensor.name), tensor.bytes, out.size(), offset);
  }
  shard.read(tensor.offset + offset, out);
}

int Files::direct_descriptor(const Tensor& tensor) const {
  return state_->shards.at(tensor.shard).direct_descriptor();
}

Mapping Files::map(const Tensor& tensor) const {
  const Shard& shard = state_->shards.at(tensor.shard);
  const uint64_t skew = tensor.offset % kSmallPageBytes;
  const size_t bytes = skew + tensor.bytes;
  void* pages = ::mmap(nullptr, bytes, PROT_READ, MAP_SHARED, shard.descriptor(),
                       static_cast<off_t>(tensor.offset - skew));
  if (pages == MAP_FAILED) throw Error("cannot map {}: {}", shard.name(), errno_text(errno));
  ::madvise(pages, bytes, MADV_DONTDUMP);
  return {{pages, Mapping::Unmap{bytes}}, static_cast<const uint8_t*>(pages) + skew};
}

bool Files::rewritten() const { return std::ranges::any_of(state_->shards, &Shard::rewritten); }

void Files::require_unchanged() const {
  for (const Shard& shard : state_->shards) {
    if (shard.rewritten()) throw Error("{} was written to while it was in use; try again", shard.name());
  }
}

bool Files::same_headers(const Files& other) const {
  return std::ranges::equal(state_->shards, other.state_->shards, {}, &Shard::header, &Shard::header);
}

std::vector<std::string_view> Files::keys() const { return state_->first().keys(); }
std::optional<Scalar> Files::scalar(std::string_view key) const { return state_->first().scalar(key); }
bool Files::has(std::string_view key) const { return state_->first().has(key); }
int64_t Files::integer(std::string_view key) const { return state_->first().integer(key); }
double Files::number(std::string_view key) const { return state_->first().number(key); }
bool Files::flag(std::string_view key) const { return state_->first().flag(key); }
std::string_view Files::text(std::string_view key) const { return state_->first().text(key); }
std::vector<int64_t> Files::integers(std::string_view key) const { return state_->first().integers(key); }
std::vector<double> Files::numbers(std::string_view key) const { return state_->first().numbers(key); }
std::vector<std::string_view> Files::texts(std::string_view key) const { return state_->first().texts(key); }

}  // namespace strata::gguf
