// The files that the daemon keeps between runs: JSON objects with a version.
//
// A file is always whole, old or new. One that is damaged is set aside, and one that a newer Strata wrote,
// or that cannot be read, is left as it is. Both calls wait for the disk.
#pragma once

#include <filesystem>
#include <functional>
#include <utility>

#include "engine/base/descriptor.h"
#include "engine/json/reader.h"
#include "engine/json/writer.h"

namespace strata {

inline constexpr int kStateVersion = 1;

// Makes a folder this process's to write in, for as long as the lock lives.
class StateLock {
 public:
  explicit StateLock(std::filesystem::path folder) : path_(std::move(folder)) {}

  // Both say whether this call took it, and are an Error if another daemon has it. The first does nothing
  // while there is no folder.
  bool take();
  bool make_and_take();

 private:
  std::filesystem::path path_;
  Descriptor folder_;
};

// Gives the file's object to `take`, if there is a usable one. An Error from `take` means damage. Whatever is
// wrong gets a warning and no more, since the daemon can run without its state.
void read_state(const std::filesystem::path& file, const std::function<void(const json::Value&)>& take);

// `fill` adds the fields. It returns once the file would survive a power cut, and makes missing folders. An
// Error leaves the old file.
void write_state(const std::filesystem::path& file, const std::function<void(json::Writer&)>& fill);

}  // namespace strata
