#include <cstdio>  // before jpeglib.h, which needs it
#include <vector>

#include "engine/base/error.h"
#include "engine/image/codec.h"

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace strata::image {
namespace {

// Encoders write about ten. Each costs a pass over the picture, however few bytes it has.
constexpr int kMostScans = 100;
constexpr int kExifMarker = JPEG_APP0 + 1;

const jpeg_decompress_struct& decoder_of(j_common_ptr common) {
  return *reinterpret_cast<j_decompress_ptr>(common);
}

[[noreturn]] void fail(j_common_ptr common) {
  char text[JMSG_LENGTH_MAX];
  common->err->format_message(common, text);
  throw Error("{}", text);
}

// libjpeg only warns where it makes pixels up. A file of one scan that lacks just its end marker has them
// all.
void on_message(j_common_ptr common, int /*level*/) {
  const jpeg_decompress_struct& decoder = decoder_of(common);
  const int code = common->err->msg_code;
  const bool may_lack_pixels = decoder.progressive_mode != 0 || decoder.arith_code != 0 ||
                               decoder.comps_in_scan < decoder.num_components;
  if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_ARITH_BAD_CODE ||
      code == JWRN_MUST_RESYNC || (code == JWRN_JPEG_EOF && may_lack_pixels))
    fail(common);
}

void limit_scans(j_common_ptr common) {
  if (decoder_of(common).input_scan_number > kMostScans) throw Error("it has more than {} scans", kMostScans);
}

class Jpeg final : public Codec {
 public:
  Jpeg() {
    decoder_.err = jpeg_std_error(&errors_);
    errors_.error_exit = fail;
    errors_.emit_message = on_message;
    jpeg_create_decompress(&decoder_);
    decoder_.progress = &progress_;
  }
  ~Jpeg() override { jpeg_destroy_decompress(&decoder_); }

  void read_headers(std::string_view file) {
    jpeg_mem_src(&decoder_, reinterpret_cast<const uint8_t*>(file.data()), file.size());
    jpeg_save_markers(&decoder_, kExifMarker, 0xFFFF);
    jpeg_read_header(&decoder_, TRUE);
    jpeg_save_markers(&decoder_, kExifMarker, 0);
  }

  [[nodiscard]] Size size() const override {
    return {static_cast<int>(decoder_.image_width), static_cast<int>(decoder_.image_height)};
  }

  [[nodiscard]] std::string_view exif() const override {
    for (jpeg_saved_marker_ptr marker = decoder_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with(kExifPrefix)) return data;
    }
    return {};
  }

  // As Photoshop writes them, the four inks are stored as the light that they let through.
  Pixels read() override {
    const bool has_inks = decoder_.out_color_space == JCS_CMYK;
    if (!has_inks) decoder_.out_color_space = JCS_RGB;
    jpeg_start_decompress(&decoder_);
    Pixels pixels(size());
    std::vector<uint8_t> inks(has_inks ? size_t{4} * decoder_.output_width : 0);
    while (decoder_.output_scanline < decoder_.output_height) {
      uint8_t* to = pixels.row(decoder_.output_scanline);
      uint8_t* row = has_inks ? inks.data() : to;
      jpeg_read_scanlines(&decoder_, &row, 1);
      for (size_t at = 0; at < inks.size(); at += 4) {
        for (int channel = 0; channel < kChannels; ++channel)
          *to++ = product_of_bytes(inks[at + channel], inks[at + 3]);
      }
    }
    return pixels;
  }

 private:
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{.progress_monitor = limit_scans};
  jpeg_decompress_struct decoder_{};
};

}  // namespace

std::unique_ptr<Codec> open_jpeg(std::string_view file) {
  auto codec = std::make_unique<Jpeg>();
  codec->read_headers(file);
  return codec;
}

}  // namespace strata::image
