#include "engine/serve/prompt_cache/disk_cache.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <tuple>

#include "engine/base/error.h"
#include "engine/base/log.h"
#include "engine/base/platform/threads.h"
#include "engine/base/unique_id.h"
#include "engine/base/units.h"

namespace strata::serve {
namespace {

namespace fs = std::filesystem;

constexpr size_t kReadsAhead = 4;

// The oldest come first.
std::vector<std::tuple<fs::file_time_type, fs::path, uint64_t>> files_in(const fs::path& folder) {
  std::vector<std::tuple<fs::file_time_type, fs::path, uint64_t>> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_regular_file()) files.emplace_back(entry.last_write_time(), entry.path(), entry.file_size());
  }
  std::ranges::sort(files);
  return files;
}

void drop(const fs::path& file, const std::exception& cause) {
  log::warning("the saved prompt {} is dropped: {}", file.native(), cause.what());
  std::error_code ignored;
  fs::remove(file, ignored);
}

}  // namespace

void DiskCache::Reader::expect(std::shared_ptr<const RunFile> file, RunFile::Part part) {
  reads_.push_back({std::move(file), part});
}

std::optional<Blob> DiskCache::Reader::take() {
  for (Read& read : reads_ | std::views::take(kReadsAhead)) {
    if (read.blob.valid()) continue;
    read.blob = std::async(std::launch::async, [&cpus = cpus_, file = read.file, part = read.part] {
      place_this_thread(ThreadRole::loader, cpus);
      return file->read(part);
    });
  }
  Read next = std::move(reads_.front());
  reads_.pop_front();
  try {
    return next.blob.get();
  } catch (const Error& error) {
    drop(next.file->path, error);
    return std::nullopt;
  }
}

DiskCache::DiskCache(Options options, backend::SequenceCopier& copier)
    : options_(std::move(options)), copier_(copier) {
  fs::create_directories(options_.folder);
  fs::permissions(options_.folder, fs::perms::owner_all);
  make_room(0);
}

std::vector<RunFile> DiskCache::read_headers() const {
  std::vector<RunFile> runs;
  for (const auto& [time, path, bytes] : files_in(options_.folder)) {
    try {
      RunFile run = RunFile::read_header(path);
      if (run.model != options_.model) continue;
      if (run.history.bytes !=
              copier_.history_bytes(run.from, run.from + static_cast<int>(run.tokens.size())) ||
          (run.state.bytes != 0 && run.state.bytes != copier_.state_bytes()))
        throw Error("it does not suit the model");
      runs.push_back(std::move(run));
    } catch (const Error& error) {
      drop(path, error);
    }
  }
  return runs;
}

void DiskCache::fill(PrefixTree& tree, int context) const {
  std::vector<RunFile> runs = read_headers();
  std::ranges::stable_sort(runs, {}, &RunFile::from);  // A parent starts before its children.
  std::map<std::string, Run*> by_name{{"", nullptr}};
  for (RunFile& run : runs) {
    const auto parent = by_name.find(run.parent);
    if (parent == by_name.end() || run.from + std::ssize(run.tokens) > context) continue;
    const std::string name = run.path.filename();
    if (Run* added = tree.adopt(parent->second, std::make_shared<const RunFile>(std::move(run))))
      by_name[name] = added;
  }
}

void DiskCache::save(PrefixTree& tree) {
  std::vector<Run*> ends;
  for (auto& [id, run] : tree.runs()) {
    if (run.last_used > 0 && tree.is_worth_saving(run)) ends.push_back(&run);
  }
  std::ranges::sort(ends, std::greater{}, &Run::last_used);
  // Files are deleted by age, so each gets the time of its latest conversation, and is younger than its
  // children.
  auto time = fs::file_time_type::clock::now();
  std::set<const Run*> stamped;
  for (Run* end : ends) {
    const std::vector<Run*> path = PrefixTree::path_to(end);
    if (!save_path(path)) continue;
    for (const Run* run : path) {
      std::error_code ignored;
      if (stamped.insert(run).second)
        fs::last_write_time(run->file->path, time -= std::chrono::microseconds(1), ignored);
    }
  }
}

// It errs a little upwards.
uint64_t DiskCache::file_bytes(const Run& run) const {
  constexpr uint64_t kHeaderBytesPerToken = 8;
  return kKiB + options_.model.size() + 6 * run.scope.size() + kHeaderBytesPerToken * run.tokens.size() +
         copier_.history_bytes(run.from, run.to()) +
         (run.state && !run.superseded ? copier_.state_bytes() : 0);
}

bool DiskCache::save_path(std::span<Run* const> path) {
  uint64_t bytes = 0;
  for (const Run* run : path) {
    if (run->file) {
      kept_.insert(run->file->path);
    } else {
      bytes += file_bytes(*run);
    }
  }
  return bytes == 0 ||
         (make_room(bytes) && std::ranges::all_of(path, [&](Run* run) { return run->file || write(*run); }));
}

// Deletes nothing if that would not be enough.
bool DiskCache::make_room(uint64_t bytes) const {
  const auto files = files_in(options_.folder);
  uint64_t total = bytes;
  uint64_t needed = bytes;
  for (const auto& [time, path, size] : files) {
    total += size;
    needed += kept_.contains(path) ? size : 0;
  }
  if (needed > options_.limit_bytes) return false;
  for (const auto& [time, path, size] : files) {
    if (total > options_.limit_bytes && !kept_.contains(path) && fs::remove(path)) total -= size;
  }
  return true;
}

bool DiskCache::write(Run& run) {
  std::optional<Blob> copied;
  if (!run.history) {
    copied = Blob::allocate(copier_.history_bytes(run.from, run.to()));
    if (!copied || !copier_.save_history(run.owner, run.from, run.to(), copied->bytes())) return false;
  }
  // A name is never used twice, so a run is restored only after the very run that it was computed after.
  RunFile file{.path = options_.folder / (unique_id() + ".run"),
               .model = options_.model,
               .parent = run.parent != nullptr ? run.parent->file->path.filename() : fs::path(),
               .scope = run.scope,
               .from = run.from,
               .tokens = run.tokens};
  file.write(run.history ? run.history->bytes() : copied->bytes(),
             run.state && !run.superseded ? run.state->bytes() : std::span<uint8_t>());
  kept_.insert(file.path);
  run.file = std::make_shared<const RunFile>(std::move(file));
  return true;
}

}  // namespace strata::serve
