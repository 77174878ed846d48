// The reference models hold YaRN and RoPE's factors to transformers. These cover the setting and bad files.
#include <gmock/gmock.h>

#include <list>

#include "engine/base/error.h"
#include "engine/base/platform/cpu_plan.h"
#include "engine/model/model.h"
#include "tests/support/random.h"
#include "tests/support/tiny_model.h"

namespace strata::test {
namespace {

using namespace model;

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

class RopeScaling : public testing::Test {
 protected:
  Model open(const ModelFile& file, std::optional<double> yarn = {}) {
    return Model(files_.emplace_back(file.write(folder_ / fmt::format("{}.gguf", files_.size()))), nullptr,
                 true, yarn);
  }

  static ModelFile with_yarn(const std::string& architecture, float factor) {
    ModelFile file = make_model({.architecture = architecture});
    file.keys[architecture + ".rope.scaling.type"] = std::string("yarn");
    file.keys[architecture + ".rope.scaling.factor"] = factor;
    return file;
  }

 private:
  TemporaryFolder folder_;
  std::list<gguf::Files> files_;
};

TEST_F(RopeScaling, TheSettingDoesWhatTheFilesKeysDoAndBothAreAnnounced) {
  const Model plain = open(make_model({.architecture = "llama"}));
  const Model by_file = open(with_yarn("llama", 4));
  const Model by_setting = open(make_model({.architecture = "llama"}), 4);
  EXPECT_THAT(plain.notes(), IsEmpty());
  EXPECT_THAT(by_file.notes(), ElementsAre(HasSubstr("4096 positions 4 times, as the file asks")));
  EXPECT_THAT(by_setting.notes(), ElementsAre(HasSubstr("as the setting asks")));
  EXPECT_EQ(by_setting.shape().trained_context, 4 * 4096);
  EXPECT_EQ(by_setting.shape().attention.score_scale, by_file.shape().attention.score_scale);
  EXPECT_EQ(by_setting.read_rope_frequencies(), by_file.read_rope_frequencies());
  EXPECT_NE(by_setting.read_rope_frequencies(), plain.read_rope_frequencies());

  const Model undone = open(with_yarn("llama", 4), 1);
  EXPECT_EQ(undone.shape().trained_context, 4096);
  EXPECT_EQ(undone.shape().attention.score_scale, plain.shape().attention.score_scale);
  EXPECT_EQ(undone.read_rope_frequencies(), plain.read_rope_frequencies());
}

TEST_F(RopeScaling, ScalesOnlyTheRotatedPartOfEveryQuery) {
  const ModelFile file = make_model({.draft_layer = true});
  const LoadContext load{plan_cpus(probe_machine()).allowed};
  const Model plain = open(file);
  const Model stretched = open(file, 4);
  const HostMemory images[] = {plain.read_dense(load), stretched.read_dense(load)};
  const Weights before = plain.dense_at(images[0].data());
  const Weights after = stretched.dense_at(images[1].data());
  for (const auto& [from, to] :
       {std::pair(before.layers[1], after.layers[1]), std::pair(before.draft->layer, after.draft->layer)}) {
    for (const int i : {0, 63, 64, 127}) {
      const double factor = i < 64 ? 1.138629 * 1.138629 : 1;
      EXPECT_NEAR(to.attention.query_norm[i], factor * from.attention.query_norm[i], 1e-5);
      EXPECT_NEAR(to.indexer.query_norm[i], factor * from.indexer.query_norm[i], 1e-5);
    }
  }
}

// Files from before the converter wrote yarn_truncate.
TEST_F(RopeScaling, GptOssHasAnUnroundedRampUnlessItsFileSaysOtherwise) {
  ModelFile file = with_yarn("gpt-oss", 32);
  const Model unsaid = open(file);
  EXPECT_THAT(unsaid.notes(), IsEmpty());
  file.keys["gpt-oss.rope.scaling.yarn_truncate"] = false;
  EXPECT_EQ(open(file).read_rope_frequencies(), unsaid.read_rope_frequencies());
  file.keys["gpt-oss.rope.scaling.yarn_truncate"] = true;
  EXPECT_NE(open(file).read_rope_frequencies(), unsaid.read_rope_frequencies());
}

TEST_F(RopeScaling, RefusesTheSettingBesideFactorsAndFactorsThatAreNotPositive) {
  ModelFile file = make_model({.architecture = "gemma4"});
  EXPECT_THAT([&] { open(file, 2); }, ThrowsMessage<Error>(HasSubstr("set yarn to auto")));
  file.tensors.at("rope_freqs.weight").bytes = encode_floats(Format::F32, std::vector(64, 0.0F));
  EXPECT_THAT([&] { return open(file).read_rope_frequencies(); },
              ThrowsMessage<Error>(HasSubstr("rope_freqs.weight has a factor that is not above 0")));
}

}  // namespace
}  // namespace strata::test
