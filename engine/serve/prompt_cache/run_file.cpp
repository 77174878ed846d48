#include "engine/serve/prompt_cache/run_file.h"

#include <fcntl.h>
#include <zlib.h>

#include <array>
#include <cerrno>
#include <climits>

#include "engine/base/descriptor.h"
#include "engine/base/error.h"
#include "engine/base/json/reader.h"
#include "engine/base/json/writer.h"
#include "engine/base/strings.h"
#include "engine/base/units.h"

namespace strata::serve {
namespace {

namespace fs = std::filesystem;

// It must change whenever a back end saves its bytes in another layout, or computes them otherwise.
constexpr uint32_t kVersion = 1;
constexpr std::array<char, 8> kMagic = {'S', 'T', 'R', 'A', 'T', 'A', 'P', 'C'};
constexpr uint32_t kMostHeaderBytes = kMiB;

struct Prefix {
  std::array<char, 8> magic = kMagic;
  uint32_t version = kVersion;
  uint32_t header_bytes = 0;
  uint32_t header_crc = 0;
};

uint32_t crc_of(const void* data, size_t bytes) {
  return ::crc32_z(0, static_cast<const Bytef*>(data), bytes);
}

Descriptor open_file(const fs::path& path, int flags) {
  Descriptor file(::open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0600));
  if (!file) throw Error("{}", errno_text(errno));
  return file;
}

void read_at(const Descriptor& file, uint64_t offset, void* to, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count =
        ::pread(file.get(), static_cast<char*>(to) + done, bytes - done, static_cast<off_t>(offset + done));
    if (count <= 0) throw Error("{}", count == 0 ? "it is cut short" : errno_text(errno));
    done += count;
  }
}

void append(const Descriptor& file, const void* data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = ::write(file.get(), static_cast<const char*>(data) + done, bytes - done);
    if (count < 0) throw Error("{}", errno_text(errno));
    done += count;
  }
}

RunFile::Part read_part(const json::Value& part, uint64_t offset) {
  return {offset, static_cast<uint64_t>(part["bytes"].integer(0, INT64_MAX / 4)),
          static_cast<uint32_t>(part["crc"].integer(0, UINT32_MAX))};
}

void write_part(json::Writer& out, const RunFile::Part& part) {
  out.begin_object().field("bytes", part.bytes).field("crc", part.crc).end();
}

}  // namespace

RunFile RunFile::read_header(const fs::path& path) {
  const Descriptor file = open_file(path, O_RDONLY);
  Prefix prefix;
  read_at(file, 0, &prefix, sizeof prefix);
  if (prefix.magic != kMagic || prefix.header_bytes > kMostHeaderBytes) throw Error("it is damaged");
  if (prefix.version != kVersion) throw Error("it has version {}, not {}", prefix.version, kVersion);
  std::string text(prefix.header_bytes, '\0');
  read_at(file, sizeof prefix, text.data(), text.size());
  if (crc_of(text.data(), text.size()) != prefix.header_crc) throw Error("its header is damaged");

  const json::Document document(text, "its header");
  const json::Value header = document.root();
  RunFile run{.path = path,
              .model = std::string(header["model"].text()),
              .parent = std::string(header["parent"].text()),
              .scope = std::string(header["scope"].text()),
              .from = static_cast<int>(header["from"].integer(0, INT_MAX / 2))};
  for (const json::Value& token : header["tokens"].items())
    run.tokens.push_back(static_cast<Token>(token.integer(INT_MIN, INT_MAX)));
  run.history = read_part(header["history"], sizeof prefix + text.size());
  run.state = read_part(header["state"], run.history.offset + run.history.bytes);
  if (std::error_code ignored; fs::file_size(path, ignored) != run.bytes())
    throw Error("its length is wrong");
  return run;
}

Blob RunFile::read(const Part& part) const {
  std::optional<Blob> blob = Blob::allocate(part.bytes);
  if (!blob) throw Error("there is no RAM to read it into");
  read_at(open_file(path, O_RDONLY), part.offset, blob->bytes().data(), part.bytes);
  if (crc_of(blob->bytes().data(), part.bytes) != part.crc) throw Error("it is damaged");
  return std::move(*blob);
}

void RunFile::write(std::span<const uint8_t> history_bytes, std::span<const uint8_t> state_bytes) {
  history = {0, history_bytes.size(), crc_of(history_bytes.data(), history_bytes.size())};
  state = {0, state_bytes.size(), crc_of(state_bytes.data(), state_bytes.size())};
  json::Writer out;
  out.begin_object().field("model", model).field("parent", parent).field("scope", scope);
  write_part(out.field("from", from).field("tokens", tokens).key("history"), history);
  write_part(out.key("state"), state);
  const std::string text = out.end().take();
  history.offset = sizeof(Prefix) + text.size();
  state.offset = history.offset + history.bytes;

  const Prefix prefix{.header_bytes = static_cast<uint32_t>(text.size()),
                      .header_crc = crc_of(text.data(), text.size())};
  const fs::path temporary = path.parent_path() / "new";
  try {
    const Descriptor file = open_file(temporary, O_WRONLY | O_CREAT | O_TRUNC);
    append(file, &prefix, sizeof prefix);
    append(file, text.data(), text.size());
    append(file, history_bytes.data(), history_bytes.size());
    append(file, state_bytes.data(), state_bytes.size());
    fs::rename(temporary, path);
  } catch (const std::exception&) {
    ::unlink(temporary.c_str());
    throw;
  }
}

}  // namespace strata::serve
