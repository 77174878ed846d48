// A model's GGUF file, or all the shards of a split set, as one table of keys and one of tensors.
//
// The constructor reads and checks every header, so that whatever is wrong with a download is an
// Error, with its cause and the way out, before any weight is read. Afterwards nothing changes, and
// any thread may call anything. Views stay valid as long as the object, even if it is moved.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/model/gguf/mapping.h"
#include "kernels/formats/format.h"

namespace strata::gguf {

struct Tensor {
  std::string name;
  Format format = Format::F32;
  std::vector<uint64_t> shape;  // Contiguous dimension first, without trailing 1s, but never empty.
  uint64_t bytes = 0;
  size_t shard = 0;     // From 0.
  uint64_t offset = 0;  // From the start of the shard's file.
};

// A key's value, whatever its type. A flag is 0 or 1.
using Scalar = std::variant<double, std::string_view>;

class Files {
 public:
  explicit Files(const std::filesystem::path& any_shard);
  Files(Files&&) noexcept;
  Files& operator=(Files&&) noexcept;
  ~Files();

  // The first shard's.
  [[nodiscard]] const std::filesystem::path& path() const;

  [[nodiscard]] std::span<const Tensor> tensors() const;
  // Null if there is none of that name.
  [[nodiscard]] const Tensor* find(std::string_view name) const;

  // Fills `out` from `offset` bytes into the tensor. An Error if the file has shrunk or the disk fails.
  void read(const Tensor& tensor, uint64_t offset, std::span<uint8_t> out) const;
  // The tensor's file, for DirectReader.
  [[nodiscard]] int direct_descriptor(const Tensor& tensor) const;
  [[nodiscard]] Mapping map(const Tensor& tensor) const;

  // Whether a file has been written to since it was opened. One that has only lost its name to another has
  // not.
  [[nodiscard]] bool rewritten() const;
  // An Error if one has. Call it after reading, to know that the bytes were this model's.
  void require_unchanged() const;
  // Whether all the keys, and the tensors' names, types and places, are the same.
  [[nodiscard]] bool same_headers(const Files& other) const;

  [[nodiscard]] std::vector<std::string_view> keys() const;

  // A key that is missing or has another type is an Error that names it and the file.
  [[nodiscard]] bool has(std::string_view key) const;
  [[nodiscard]] int64_t integer(std::string_view key) const;  // Of any integer type.
  [[nodiscard]] double number(std::string_view key) const;    // An integer will do.
  [[nodiscard]] bool flag(std::string_view key) const;
  [[nodiscard]] std::string_view text(std::string_view key) const;
  [[nodiscard]] std::optional<Scalar> scalar(std::string_view key) const;  // Nothing for a list.
  // A scalar counts as a list of one, and flags count as 0 and 1.
  [[nodiscard]] std::vector<int64_t> integers(std::string_view key) const;
  [[nodiscard]] std::vector<double> numbers(std::string_view key) const;
  [[nodiscard]] std::vector<std::string_view> texts(std::string_view key) const;

 private:
  struct State;
  std::unique_ptr<const State> state_;
};

}  // namespace strata::gguf
