#include <png.h>

#include "engine/base/error.h"
#include "engine/image/codec.h"

namespace strata::image {
namespace {

constexpr size_t kSignatureBytes = 8;

[[noreturn]] void fail(png_structp /*reader*/, const char* message) { throw Error("{}", message); }
void ignore_warning(png_structp /*reader*/, const char* /*message*/) {}

void take_bytes(png_structp reader, png_bytep to, size_t count) {
  std::string_view& rest = *static_cast<std::string_view*>(png_get_io_ptr(reader));
  if (count > rest.size()) throw Error("it is cut short");
  rest.remove_prefix(rest.copy(reinterpret_cast<char*>(to), count));
}

class Png final : public Codec {
 public:
  explicit Png(std::string_view file) : file_(file), rest_(file) {}
  ~Png() override { png_destroy_read_struct(&reader_, &info_, nullptr); }

  void read_headers() {
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_read_fn(reader_, &rest_, take_bytes);
    png_set_user_limits(reader_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // The caller has a better message.
    // Skips all but the pixels, their palette and its transparency. Text could unpack to any size.
    png_set_keep_unknown_chunks(reader_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(reader_, info_);
  }

  [[nodiscard]] Size size() const override {
    return {static_cast<int>(png_get_image_width(reader_, info_)),
            static_cast<int>(png_get_image_height(reader_, info_))};
  }

  // It may follow the pixels, where libpng would find it only by unpacking them. A chunk is a length, a type,
  // the data and a checksum.
  [[nodiscard]] std::string_view exif() const override {
    for (size_t at = kSignatureBytes; at + 8 <= file_.size();) {
      const size_t length = number_at(file_, at, 4, /*big_endian=*/true);
      if (file_.substr(at + 4, 4) == "eXIf") return file_.substr(at + 8, length);
      at += length + 12;
    }
    return {};
  }

  Pixels read() override {
    png_set_expand(reader_);
    png_set_strip_16(reader_);
    png_set_gray_to_rgb(reader_);
    const int passes = png_set_interlace_handling(reader_);
    png_read_update_info(reader_, info_);
    Pixels pixels(size(), png_get_channels(reader_, info_));
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < pixels.size().height; ++y) png_read_row(reader_, pixels.row(y), nullptr);
    }
    return pixels;
  }

 private:
  std::string_view file_;
  std::string_view rest_;
  png_structp reader_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, fail, ignore_warning);
  png_infop info_ = png_create_info_struct(reader_);
};

}  // namespace

std::unique_ptr<Codec> open_png(std::string_view file) {
  auto codec = std::make_unique<Png>(file);
  codec->read_headers();
  return codec;
}

}  // namespace strata::image
