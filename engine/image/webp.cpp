#include <webp/demux.h>

#include <algorithm>

#include "engine/base/error.h"
#include "engine/image/codec.h"

namespace strata::image {
namespace {

class Webp final : public Codec {
 public:
  explicit Webp(std::string_view file)
      : data_{reinterpret_cast<const uint8_t*>(file.data()), file.size()},
        chunks_(WebPDemux(&data_), WebPDemuxDelete) {
    if (!chunks_) throw Error("it is cut short, or its chunks make no sense");
  }

  [[nodiscard]] Size size() const override {
    return {static_cast<int>(WebPDemuxGetI(chunks_.get(), WEBP_FF_CANVAS_WIDTH)),
            static_cast<int>(WebPDemuxGetI(chunks_.get(), WEBP_FF_CANVAS_HEIGHT))};
  }

  [[nodiscard]] std::string_view exif() const override {
    WebPChunkIterator found{};
    if (WebPDemuxGetChunk(chunks_.get(), "EXIF", 1, &found) == 0) return {};
    const std::string_view data(reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size);
    WebPDemuxReleaseChunkIterator(&found);
    return data;
  }

  // A still picture is an animation of one frame.
  Pixels read() override {
    const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> frames(
        WebPAnimDecoderNew(&data_, nullptr), WebPAnimDecoderDelete);
    uint8_t* frame = nullptr;
    int time = 0;
    if (!frames || WebPAnimDecoderGetNext(frames.get(), &frame, &time) == 0)
      throw Error("its pixels cannot be unpacked");
    Pixels pixels(size(), 4);
    std::copy_n(frame, pixels.bytes().size(), pixels.row(0));
    return pixels;
  }

 private:
  WebPData data_;
  std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> chunks_;
};

}  // namespace

std::unique_ptr<Codec> open_webp(std::string_view file) { return std::make_unique<Webp>(file); }

}  // namespace strata::image
