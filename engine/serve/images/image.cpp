#include "engine/serve/images/image.h"

#include "engine/image/decode.h"
#include "engine/image/resample.h"

namespace strata::serve {

std::shared_ptr<const image::Pixels> Image::read_pixels() const {
  return pixels ? pixels : std::make_shared<const image::Pixels>(image::resample(image::decode(file), size));
}

}  // namespace strata::serve
