// One GGUF file, open and with its header checked. Private to engine/model/gguf: others use Files.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/descriptor.h"
#include "engine/model/gguf/gguf.h"
#include "engine/model/gguf/value_type.h"

namespace strata::gguf {

class Shard {
 public:
  explicit Shard(std::filesystem::path path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  // The path, fit for a message.
  [[nodiscard]] std::string name() const;
  [[nodiscard]] const std::vector<Tensor>& tensors() const { return tensors_; }
  void read(uint64_t offset, std::span<uint8_t> out) const;
  [[nodiscard]] int descriptor() const { return file_.get(); }
  [[nodiscard]] int direct_descriptor() const { return direct_ ? direct_.get() : file_.get(); }
  [[nodiscard]] const std::vector<uint8_t>& header() const { return header_; }

  // As in Files.
  [[nodiscard]] bool rewritten() const;
  [[nodiscard]] std::vector<std::string_view> keys() const;
  [[nodiscard]] std::optional<Scalar> scalar(std::string_view key) const;
  [[nodiscard]] bool has(std::string_view key) const { return keys_.contains(key); }
  [[nodiscard]] int64_t integer(std::string_view key) const;
  [[nodiscard]] double number(std::string_view key) const;
  [[nodiscard]] bool flag(std::string_view key) const;
  [[nodiscard]] std::string_view text(std::string_view key) const;
  [[nodiscard]] std::vector<int64_t> integers(std::string_view key) const;
  [[nodiscard]] std::vector<double> numbers(std::string_view key) const;
  [[nodiscard]] std::vector<std::string_view> texts(std::string_view key) const;

 private:
  class Parser;

  // A key's value stays in the header's bytes until it is asked for.
  struct Entry {
    ValueType type = ValueType::u8;  // Of the elements, for a list.
    bool is_list = false;
    uint64_t count = 1;
    size_t offset = 0;
  };

  [[nodiscard]] const Entry& entry(std::string_view key) const;
  [[nodiscard]] int64_t integer_at(std::string_view key, const Entry& entry, size_t index) const;
  [[noreturn]] void mistyped(std::string_view key, std::string_view expected) const;

  std::filesystem::path path_;
  Descriptor file_;
  Descriptor direct_;  // the same file with O_DIRECT, unless its file system refuses that
  struct stat when_opened_ {};
  std::vector<uint8_t> header_;
  std::map<std::string, Entry, std::less<>> keys_;
  std::vector<Tensor> tensors_;
};

}  // namespace strata::gguf
