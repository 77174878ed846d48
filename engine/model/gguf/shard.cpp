#include "engine/model/gguf/shard.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <climits>
#include <cstring>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/base/units.h"
#include "engine/model/gguf/foreign.h"
#include "engine/model/gguf/header.h"

namespace strata::gguf {
namespace {

static_assert(std::endian::native == std::endian::little, "GGUF's numbers are read in place");

// Each limit is far beyond any real file, and keeps a damaged one from taking much time or memory.
constexpr uint64_t kMaxHeaderBytes = 256 * kMiB;
constexpr uint64_t kMaxNameBytes = 64 * kKiB;
constexpr uint64_t kMaxKeys = 1 << 16;
constexpr uint64_t kMaxTensors = 1 << 20;
constexpr uint64_t kMaxRank = 4;
constexpr uint64_t kMaxAlignment = kGiB;
// For a tensor's values and its offset, so that their sums and sizes in bytes cannot overflow.
constexpr uint64_t kMaxExtent = uint64_t{1} << 56;

constexpr uint64_t kReadAheadBytes = 256 * kKiB;
constexpr uint64_t kUsualHeaderBytes = 16 * kMiB;  // Reserved at once, which spares the copies of growing.

// By ValueType. A string takes at least its length.
constexpr std::array<uint64_t, 13> kValueBytes = {1, 1, 2, 2, 4, 4, 4, 1, 8, 0, 8, 8, 8};

class CutHeader : public Error {
 public:
  using Error::Error;
};

uint64_t bytes_of(ValueType type) { return kValueBytes[static_cast<size_t>(type)]; }
bool is_real(ValueType type) { return type == ValueType::f32 || type == ValueType::f64; }

template <class T>
T load(const uint8_t* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

std::string_view as_text(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

std::string_view load_text(const uint8_t* bytes) {
  return as_text(bytes + sizeof(uint64_t), load<uint64_t>(bytes));
}

}  // namespace

// Fills a Shard. Nothing says how long a header is, so it reads more of the file as it goes.
class Shard::Parser {
 public:
  Parser(Shard& shard, uint64_t file_bytes) : shard_(shard), file_bytes_(file_bytes) {}

  void parse() {
    shard_.header_.reserve(std::min(file_bytes_, kUsualHeaderBytes));
    check_signature();
    const uint64_t tensors = take_count("tensors", kMaxTensors);
    const uint64_t keys = take_count("keys", kMaxKeys);
    for (uint64_t i = 0; i < keys; ++i) take_key();
    for (uint64_t i = 0; i < tensors; ++i) shard_.tensors_.push_back(take_tensor());
    shard_.header_.resize(at_);

    const uint64_t alignment = this->alignment();
    check_length(place_tensors(alignment), alignment);
  }

 private:
  [[noreturn]] void damaged(const std::string& what) const {
    throw Error("{} is damaged: {}; download it again", shard_.name(), what);
  }

  void fetch_until(uint64_t end) {
    std::vector<uint8_t>& header = shard_.header_;
    const size_t had = header.size();
    header.resize(std::min(file_bytes_, end + kReadAheadBytes));
    shard_.read(had, std::span(header).subspan(had));
  }

  // The result is valid until the next call.
  const uint8_t* take_bytes(uint64_t bytes) {
    if (bytes > shard_.header_.size() - at_) {
      if (bytes > kMaxHeaderBytes || at_ + bytes > kMaxHeaderBytes) {
        damaged(fmt::format("its header claims a value of {} bytes at offset {}", bytes, at_));
      }
      if (at_ + bytes > file_bytes_) {
        throw CutHeader(
            "{} is truncated: it has {} bytes, but its header alone needs at least {}; download it again",
            shard_.name(), file_bytes_, at_ + bytes);
      }
      fetch_until(at_ + bytes);
    }
    at_ += bytes;
    return shard_.header_.data() + (at_ - bytes);
  }

  template <class T>
  T take() {
    return load<T>(take_bytes(sizeof(T)));
  }

  uint64_t take_count(std::string_view what, uint64_t most) {
    const auto count = take<uint64_t>();
    if (count > most) damaged(fmt::format("its header claims {} {}", count, what));
    return count;
  }

  std::string take_name() {
    const uint64_t bytes = take_count("bytes in a name", kMaxNameBytes);
    return std::string(as_text(take_bytes(bytes), bytes));
  }

  ValueType take_type(std::string_view key) {
    const auto type = take<uint32_t>();
    if (type >= kValueBytes.size())
      damaged(fmt::format("key {} has the unknown type {}", printable(key), type));
    return static_cast<ValueType>(type);
  }

  void check_signature() {
    fetch_until(0);
    const std::string_view start = as_text(shard_.header_.data(), shard_.header_.size());
    if (!start.starts_with(kMagic))
      throw Error("{} is not a GGUF file: {}", shard_.name(), describe_foreign(start));
    take_bytes(kMagic.size());

    const auto version = take<uint32_t>();
    if (version == 2 || version == kVersion) return;  // They differ only in allowing big-endian files.
    if (__builtin_bswap32(version) == kVersion) {
      throw Error("{} is a big-endian GGUF file; download the usual, little-endian one", shard_.name());
    }
    throw Error(
        "{} has GGUF version {}, but Strata reads versions 2 and 3; download or convert the model anew",
        shard_.name(), version);
  }

  void take_key() {
    const std::string key = take_name();
    Entry entry{.type = take_type(key)};
    if (entry.type == ValueType::array) {
      entry.is_list = true;
      entry.type = take_type(key);
      if (entry.type == ValueType::array) damaged(fmt::format("key {} is a list of lists", printable(key)));
      entry.count = take_count("items in a list", kMaxHeaderBytes / bytes_of(entry.type));
    }
    entry.offset = at_;
    if (entry.type == ValueType::text) {
      for (uint64_t i = 0; i < entry.count; ++i) take_bytes(take<uint64_t>());
    } else {
      take_bytes(entry.count * bytes_of(entry.type));
    }
    if (!shard_.keys_.emplace(key, entry).second) damaged(fmt::format("key {} occurs twice", printable(key)));
  }

  Tensor take_tensor() {
    Tensor tensor{.name = take_name()};
    const std::string name = printable(tensor.name);

    const auto rank = take<uint32_t>();
    if (rank > kMaxRank) damaged(fmt::format("tensor {} claims {} dimensions", name, rank));
    uint64_t values = 1;
    for (uint32_t i = 0; i < rank; ++i) {
      const auto length = take<uint64_t>();
      if (length == 0 || length > kMaxExtent / values) {
        damaged(fmt::format("tensor {} claims a dimension of {}", name, length));
      }
      values *= length;
      tensor.shape.push_back(length);
    }
    while (!tensor.shape.empty() && tensor.shape.back() == 1) tensor.shape.pop_back();
    if (tensor.shape.empty()) tensor.shape.push_back(1);

    const auto type = take<uint32_t>();
    const std::optional<Format> format = format_from_id(type);
    if (!format) {
      throw Error(
          "{}: tensor {} has the type {}, which Strata does not read; choose another quantization, such as "
          "Q4_K_M or Q8_0",
          shard_.name(), name, describe_foreign_type(type));
    }
    if (tensor.shape[0] % block_size(*format).values != 0) {
      damaged(fmt::format("tensor {} has rows of {} values, but {} comes in blocks of {}", name,
                          tensor.shape[0], format_name(*format), block_size(*format).values));
    }
    tensor.format = *format;
    tensor.bytes = strata::bytes_of(*format, values);

    tensor.offset = take<uint64_t>();
    if (tensor.offset > kMaxExtent)
      damaged(fmt::format("tensor {} claims the offset {}", name, tensor.offset));
    return tensor;
  }

  [[nodiscard]] uint64_t alignment() const {
    if (!shard_.has("general.alignment")) return kDefaultAlignment;
    const auto alignment = static_cast<uint64_t>(shard_.integer("general.alignment"));
    if (alignment == 0 || alignment > kMaxAlignment) damaged(fmt::format("its alignment is {}", alignment));
    return alignment;
  }

  // Makes the offsets count from the start of the file. Returns where the last tensor ends.
  uint64_t place_tensors(uint64_t alignment) {
    std::vector<const Tensor*> by_offset;
    for (Tensor& tensor : shard_.tensors_) {
      if (tensor.offset % alignment != 0) {
        damaged(fmt::format("tensor {} is not aligned to {} bytes", printable(tensor.name), alignment));
      }
      tensor.offset += align_up(at_, alignment);
      by_offset.push_back(&tensor);
    }
    std::ranges::sort(by_offset, {}, &Tensor::offset);

    uint64_t end = at_;
    for (size_t i = 0; i < by_offset.size(); ++i) {
      if (by_offset[i]->offset < end) {
        damaged(fmt::format("tensors {} and {} overlap", printable(by_offset[i - 1]->name),
                            printable(by_offset[i]->name)));
      }
      end = by_offset[i]->offset + by_offset[i]->bytes;
    }
    return end;
  }

  [[nodiscard]] bool another_file_starts_at(uint64_t offset) const {
    std::array<uint8_t, kMagic.size()> bytes{};
    if (offset + bytes.size() > file_bytes_) return false;
    shard_.read(offset, bytes);
    return as_text(bytes.data(), bytes.size()) == kMagic;
  }

  // Writers differ on whether they pad the end.
  void check_length(uint64_t end, uint64_t alignment) const {
    const uint64_t padded_end = align_up(end, alignment);
    if (file_bytes_ < end) {
      throw Error("{} is truncated: it has {} bytes, but needs {} ({} more); resume or repeat the download",
                  shard_.name(), file_bytes_, end, format_bytes(end - file_bytes_));
    }
    if (file_bytes_ <= padded_end) return;
    if (another_file_starts_at(end) || another_file_starts_at(padded_end)) {
      throw Error(
          "{} is several GGUF files joined end to end, as by cat; keep the shards apart, under their "
          "original names, and give the path of the first",
          shard_.name());
    }
    throw Error(
        "{} has {} bytes, but its tensors end at {}: a download was resumed or joined wrongly; download it "
        "again",
        shard_.name(), file_bytes_, end);
  }

  Shard& shard_;
  uint64_t file_bytes_;
  uint64_t at_ = 0;
};

// O_NONBLOCK, or opening a pipe would wait for its writer. It means nothing for a regular file.
Shard::Shard(std::filesystem::path path)
    : path_(std::move(path)), file_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (!file_ || ::fstat(file_.get(), &when_opened_) != 0) {
    const int number = errno;
    throw Error("cannot open {}: {}; {}", name(), errno_text(number),
                number == ENOENT ? "check the path, or fetch a model with `stratactl pull`"
                                 : "check the path, and that this user may read it");
  }
  if (S_ISDIR(when_opened_.st_mode)) throw Error("{} is a directory; {}", name(), describe_directory(path_));
  if (!S_ISREG(when_opened_.st_mode))
    throw Error("{} is a pipe or a device; give the path of a GGUF file on a disk", name());
  Parser(*this, when_opened_.st_size).parse();
  direct_ = Descriptor(
      ::open(fmt::format("/proc/self/fd/{}", file_.get()).c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT));
}

bool ends_within_header(const std::filesystem::path& file) {
  try {
    const Shard shard(file);
    return false;
  } catch (const CutHeader&) {
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::string Shard::name() const { return printable(path_.native(), PATH_MAX); }

bool Shard::rewritten() const {
  const auto stamp = [](const struct stat& status) {
    return std::tuple(status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  };
  struct stat now {};
  return ::fstat(file_.get(), &now) != 0 || stamp(now) != stamp(when_opened_);
}

void Shard::read(uint64_t offset, std::span<uint8_t> out) const {
  while (!out.empty()) {
    const ssize_t got = ::pread(file_.get(), out.data(), out.size(), static_cast<off_t>(offset));
    if (got > 0) {
      offset += got;
      out = out.subspan(got);
    } else if (got == 0) {
      throw Error("{} has shrunk since it was opened, and ends before byte {}; restore the file", name(),
                  offset + out.size());
    } else if (const int number = errno; number != EINTR) {
      throw Error("cannot read {} at byte {}: {}; check the disk", name(), offset, errno_text(number));
    }
  }
}

std::vector<std::string_view> Shard::keys() const {
  std::vector<std::string_view> names;
  names.reserve(keys_.size());
  for (const auto& [name, value] : keys_) names.emplace_back(name);
  return names;
}

const Shard::Entry& Shard::entry(std::string_view key) const {
  const auto found = keys_.find(key);
  if (found == keys_.end()) {
    throw Error("{} lacks the key {}; download or convert the model anew", name(), printable(key));
  }
  return found->second;
}

void Shard::mistyped(std::string_view key, std::string_view expected) const {
  const Entry& value = entry(key);
  const char* actual = value.type == ValueType::text   ? "string"
                       : value.type == ValueType::flag ? "flag"
                       : is_real(value.type)           ? "real number"
                                                       : "whole number";
  throw Error("{}: key {} should be {}, but is a {}{}{}; download or convert the model anew", name(),
              printable(key), expected, value.is_list ? "list of " : "", actual, value.is_list ? "s" : "");
}

int64_t Shard::integer_at(std::string_view key, const Entry& entry, size_t index) const {
  const uint8_t* bytes = header_.data() + entry.offset + index * bytes_of(entry.type);
  switch (entry.type) {
    case ValueType::u8:
    case ValueType::flag:
      return load<uint8_t>(bytes);
    case ValueType::i8:
      return load<int8_t>(bytes);
    case ValueType::u16:
      return load<uint16_t>(bytes);
    case ValueType::i16:
      return load<int16_t>(bytes);
    case ValueType::u32:
      return load<uint32_t>(bytes);
    case ValueType::i32:
      return load<int32_t>(bytes);
    case ValueType::u64:
      if (load<int64_t>(bytes) < 0) mistyped(key, "below 2^63");
      [[fallthrough]];
    case ValueType::i64:
      return load<int64_t>(bytes);
    default:
      mistyped(key, "a whole number");
  }
}

int64_t Shard::integer(std::string_view key) const {
  const Entry& value = entry(key);
  if (value.is_list || value.type == ValueType::flag) mistyped(key, "a whole number");
  return integer_at(key, value, 0);
}

double Shard::number(std::string_view key) const {
  const Entry& value = entry(key);
  if (value.is_list || value.type == ValueType::flag || value.type == ValueType::text)
    mistyped(key, "a number");
  return numbers(key).front();
}

std::vector<double> Shard::numbers(std::string_view key) const {
  const Entry& list = entry(key);
  std::vector<double> values(list.count);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = !is_real(list.type)           ? static_cast<double>(integer_at(key, list, i))
                : list.type == ValueType::f32 ? load<float>(&header_[list.offset + i * sizeof(float)])
                                              : load<double>(&header_[list.offset + i * sizeof(double)]);
  }
  return values;
}

bool Shard::flag(std::string_view key) const {
  const Entry& value = entry(key);
  if (value.is_list || value.type != ValueType::flag) mistyped(key, "a flag");
  return header_[value.offset] != 0;
}

std::string_view Shard::text(std::string_view key) const {
  const Entry& value = entry(key);
  if (value.is_list || value.type != ValueType::text) mistyped(key, "a string");
  return load_text(&header_[value.offset]);
}

std::optional<Scalar> Shard::scalar(std::string_view key) const {
  const Entry& value = entry(key);
  if (value.is_list) return std::nullopt;
  if (value.type == ValueType::text) return text(key);
  return value.type == ValueType::flag ? static_cast<double>(flag(key)) : number(key);
}

std::vector<int64_t> Shard::integers(std::string_view key) const {
  const Entry& list = entry(key);
  std::vector<int64_t> values(list.count);
  for (size_t i = 0; i < values.size(); ++i) values[i] = integer_at(key, list, i);
  return values;
}

std::vector<std::string_view> Shard::texts(std::string_view key) const {
  const Entry& list = entry(key);
  if (list.type != ValueType::text && list.count != 0) mistyped(key, "a list of strings");
  std::vector<std::string_view> values(list.count);
  size_t offset = list.offset;
  for (std::string_view& value : values) {
    value = load_text(&header_[offset]);
    offset += sizeof(uint64_t) + value.size();
  }
  return values;
}

}  // namespace strata::gguf
