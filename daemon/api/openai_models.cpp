#include <sys/stat.h>

#include "daemon/api/openai.h"

namespace strata::api {

std::string list_models(const ServedModel& model) {
  struct stat file {};
  ::stat(model.path.c_str(), &file);  // The time stays 0 if the file has gone.

  json::Writer out;
  out.begin_object().field("object", "list").key("data").begin_array().begin_object();
  out.field("id", model.name)
      .field("object", "model")
      .field("created", file.st_mtime)
      .field("owned_by", "strata");
  out.field("max_model_len", model.context);
  return out.end().end().end().take();
}

}  // namespace strata::api
