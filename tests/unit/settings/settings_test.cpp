#include "engine/settings/settings.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "engine/base/descriptor.h"
#include "engine/base/units.h"
#include "engine/settings/table.h"
#include "engine/settings/values.h"
#include "tests/support/model_file.h"
#include "tests/unit/checks.h"

namespace strata {
namespace {

using namespace backend;
using namespace settings;

using namespace std::string_view_literals;
using test::error_of;
using test::says;

class SettingsTest : public testing::Test {
 protected:
  Settings load(const std::vector<const char*>& arguments = {}) {
    return load_settings(arguments, environment_);
  }

  std::string refusal(const std::vector<const char*>& arguments = {}) {
    return error_of([&] { return load(arguments); });
  }

  void save(std::string_view text) { test::write_file(config_, text); }

  std::string file_refusal(std::string_view text) {
    save(text);
    return refusal();
  }

  test::TemporaryFolder home_;
  std::filesystem::path config_ = home_ / ".config/strata/strata.toml";
  Environment environment_{{{"HOME", home_.path()}, {"STRATA_MODEL", "m.gguf"}}};
};

TEST_F(SettingsTest, DefaultsLeaveEverythingAutomatic) {
  const Settings settings = load();
  EXPECT_EQ(settings.backend.device.kind, DeviceChoice::Kind::automatic);
  EXPECT_FALSE(settings.backend.context || settings.backend.vram_budget(0) || settings.backend.prefill_chunk);
  EXPECT_TRUE(settings.backend.callback_warmup);
  EXPECT_EQ(settings.backend.placement, Placement{});
  EXPECT_EQ(settings.listen, "");
  EXPECT_EQ(settings.config, "");
  EXPECT_EQ(settings.values.size(), setting_table().size());
}

TEST_F(SettingsTest, FlagsReachTheBackEndsOptions) {
  const BackendOptions options = load({"--device", "cuda:1", "--context=4096", "--vram-budget", "10.5GiB",
                                       "--expert-cache", "0", "--pcie-frac", "0.25", "--pool-workers", "0",
                                       "--prefill-chunk", "64", "--adapt-callback-warmup", "off"})
                                     .backend;
  EXPECT_EQ(options.device.kind, DeviceChoice::Kind::cuda);
  EXPECT_EQ(options.device.ordinals, std::vector{1});
  EXPECT_EQ(options.context, 4096);
  EXPECT_EQ(options.vram_budget(0), 21 * kGiB / 2);
  EXPECT_EQ(options.placement.expert_cache.slots, 0);
  EXPECT_EQ(options.placement.pcie_frac, 0.25);
  EXPECT_EQ(options.placement.pool_workers, 0);
  EXPECT_EQ(options.prefill_chunk, 64);
  EXPECT_FALSE(options.callback_warmup);
}

TEST_F(SettingsTest, SeveralCardsTakeOneBudgetOrOneEach) {
  const BackendOptions each =
      load({"--device", "CUDA:1, cuda:0", "--vram-budget", "auto,8 GiB", "--layer-split", "3,1"}).backend;
  EXPECT_EQ(each.device.ordinals, (std::vector{1, 0}));
  EXPECT_EQ(each.vram_budget(0), std::nullopt);
  EXPECT_EQ(each.vram_budget(1), 8 * kGiB);
  EXPECT_EQ(each.layer_split, (std::vector{3, 1}));
  EXPECT_EQ(load({"--device", "cuda:0,cuda:0", "--vram-budget", "8GiB"}).backend.vram_budget(1), 8 * kGiB);

  for (const char* list : {"cuda:0,cpu", "cuda,cuda", "cuda:0,,cuda:1", "0,1", ","})
    EXPECT_THAT(refusal({"--device", list}), says("such as cuda:0,cuda:1"));
  EXPECT_THAT(refusal({"--vram-budget", "10,5GiB"}), says("with a unit"));
  EXPECT_THAT(refusal({"--vram-budget", "8GiB,8GiB"}), says("vram-budget needs a value for each card"));
  EXPECT_THAT(refusal({"--device", "cuda:0,cuda:1", "--layer-split", "1"}), says("which is 2 and not 1"));
  EXPECT_THAT(refusal({"--device", "cuda:0,cuda:1", "--layer-split", "1,0"}), says("such as 3,1"));
}

TEST_F(SettingsTest, AFlagOverridesAVariableAndThatTheFile) {
  save("context = 100\nprefill-chunk = 10\npool-workers = 1\nexpert-cache = 5\n");
  environment_.variables.insert(
      {{"STRATA_CONTEXT", "200"}, {"STRATA_PREFILL_CHUNK", "20"}, {"STRATA_POOL_WORKERS", ""}});
  const Settings settings = load({"--context", "auto", "--expert-cache", "1GiB"});
  EXPECT_EQ(settings.backend.context, std::nullopt);
  EXPECT_EQ(settings.backend.prefill_chunk, 20);
  EXPECT_EQ(settings.backend.placement.pool_workers, 1);
  EXPECT_EQ(settings.backend.placement.expert_cache.slots, std::nullopt);
  EXPECT_EQ(settings.backend.placement.expert_cache.bytes, kGiB);
  EXPECT_EQ(settings.origin("context"), Origin::flag);
  EXPECT_EQ(settings.origin("prefill-chunk"), Origin::variable);
  EXPECT_EQ(settings.origin("pool-workers"), Origin::file);
  EXPECT_EQ(settings.origin("kv"), Origin::built_in);
}

TEST_F(SettingsTest, AnUnknownNameGetsTheNearestOne) {
  EXPECT_THAT(refusal({"--contxt", "5"}), says("contxt", "nearest is context"));
  EXPECT_THAT(refusal({"--vram"}), says("nearest is vram-budget"));
  EXPECT_THAT(file_refusal("\nworkers = 3\n"), says("strata.toml, line 2", "nearest is pool-workers"));
}

TEST_F(SettingsTest, AnUnknownVariableGetsAWarning) {
  environment_.variables["STRATA_CONTXT"] = "5";
  testing::internal::CaptureStderr();
  load();
  EXPECT_THAT(testing::internal::GetCapturedStderr(), says("STRATA_CONTXT", "nearest is STRATA_CONTEXT"));
}

TEST_F(SettingsTest, ABadValueGetsTheValidRange) {
  for (const char* value : {"1.5", "-0.1", "nan", "0,5", ""}) {
    EXPECT_THAT(refusal({"--pcie-frac", value}), says("--pcie-frac", "from 0 to 1"));
  }
  EXPECT_THAT(refusal({"--context", "99999999999"}), says("from 2 to"));
  EXPECT_THAT(refusal({"--vram-budget", "16"}), says("with a unit"));
  EXPECT_THAT(refusal({"--device", "cuda:x"}), says("auto, cpu, cuda, cuda:N"));
  EXPECT_THAT(refusal({"--kv", "int4"}), says("must be f16 or int8"));
  EXPECT_THAT(refusal({"--listen", "8080"}), says("HOST:PORT"));
  EXPECT_THAT(refusal({"--prompt-cache", "8"}), says("size such as"));
  EXPECT_THAT(refusal({"--batch", "9"}), says("from 1 to 8"));
  EXPECT_THAT(refusal({"--context", "--kv", "f16"}), says("--context needs a value"));
  EXPECT_THAT(refusal({"m.gguf"}), says("--model FILE"));
}

TEST_F(SettingsTest, AModelIsRequired) {
  environment_.variables.erase("STRATA_MODEL");
  EXPECT_THAT(refusal(), says("no model", "--model"));
}

TEST_F(SettingsTest, AFileWorksAsPeopleSaveIt) {
  save(
      "\xEF\xBB\xBF# Mine\r\nVRAM_budget = \"16 GB\"\r\nadapt_callback_warmup = 'OFF'\r\npcie-frac = 0.4\r\n"
      "state-dir = \"~/state\"\r\nsocket = \"s.sock\"");
  const Settings settings = load();
  EXPECT_EQ(settings.backend.vram_budget(0), 16'000'000'000);
  EXPECT_FALSE(settings.backend.callback_warmup);
  EXPECT_EQ(settings.backend.placement.pcie_frac, 0.4);
  EXPECT_EQ(settings.state_dir, home_ / "state");
  EXPECT_EQ(settings.socket, config_.parent_path() / "s.sock");
}

TEST_F(SettingsTest, ASettingIsGivenOnceInEachPlace) {
  EXPECT_THAT(refusal({"--model", "A", "--model=B"}), says("model is set already", "\"A\""));
  EXPECT_THAT(refusal({"--pool-workers", "1", "--pool_workers", "2"}), says("pool-workers is set already"));
  environment_.variables["STRATA_model"] = "B";
  EXPECT_THAT(refusal(), says("STRATA_model", "STRATA_MODEL"));
}

TEST_F(SettingsTest, ABadFileGetsItsLineAndCause) {
  EXPECT_THAT(file_refusal("kv = 'f16'\r\nvram-budget = 16 GB\r\n"),
              says("line 2", "`vram-budget = 16 GB`", "quotes"));
  EXPECT_THAT(file_refusal("adapt-callback-warmup = ON"), says("line 1", "quotes"));
  EXPECT_THAT(file_refusal("\n\ncontext = 0"), says("line 3", "context must be"));
  EXPECT_THAT(file_refusal("pool-workers = 1\npool_workers = 2"), says("line 2", "already", "line 1"));
  EXPECT_THAT(file_refusal("[strata]\ncontext = 9"), says("line 1", "no sections"));
  EXPECT_THAT(file_refusal("model = ['a', 'b']"), says("one string"));
  EXPECT_THAT(file_refusal("config = 'other.toml'"), says("cannot name another"));
  EXPECT_THAT(file_refusal("\xFF\xFEk\0v\0"sv), says("UTF-16"));
  EXPECT_THAT(file_refusal("# caf\xE9\n"), says("UTF-8"));
  EXPECT_THAT(file_refusal("# Mine\rcontext = 9\r"), says("line ends"));
  EXPECT_THAT(file_refusal("context =\u00A09"), says("line 1", "no-break space"));
}

TEST_F(SettingsTest, AFileThatWasAskedForMustBeReadable) {
  EXPECT_THAT(refusal({"--config", config_.c_str()}), says(config_, "No such file"));
  EXPECT_THAT(refusal({"--config", home_.path().c_str()}), says("Is a directory"));
  EXPECT_THAT(file_refusal(std::string(2 * kMiB, 'G')), says("too large"));
}

TEST(SettingValues, SizesTakeUnitsAndFractions) {
  EXPECT_EQ(read_size("512mib"), 512 * kMiB);
  EXPECT_EQ(read_size("16G"), 16 * kGiB);
  EXPECT_EQ(read_size("1.5 kB"), 1500);
  EXPECT_EQ(read_size("7B"), 7);
  for (const char* bad : {"", "16", "16 ", "GiB", "-1GiB", "1,5GiB", "1.2.3GiB", "1GiBs", "99999999999TiB"}) {
    EXPECT_EQ(read_size(bad), std::nullopt) << bad;
  }
}

TEST(SettingValues, TimesTakeUnitsAndFractions) {
  using std::chrono::seconds;
  EXPECT_EQ(read_duration("90"), seconds(90));
  EXPECT_EQ(read_duration("15 MIN"), seconds(900));
  EXPECT_EQ(read_duration("1.5h"), seconds(5400));
  EXPECT_EQ(read_duration("2000ms"), seconds(2));
  for (const char* bad : {"", "min", "-1s", "1,5h", "1h30min", "5GiB", "9999999h"}) {
    EXPECT_EQ(read_duration(bad), std::nullopt) << bad;
  }
}

TEST(Locations, FollowXdgAndSystemd) {
  Environment environment{{{"HOME", "/home/u"},
                           {"XDG_RUNTIME_DIR", "/run/user/7"},
                           {"XDG_CONFIG_HOME", "/cfg"},
                           {"XDG_STATE_HOME", "relative"}}};
  EXPECT_EQ(default_socket(environment), "/run/user/7/strata/strata.sock");
  EXPECT_EQ(default_config(environment), "/cfg/strata/strata.toml");
  EXPECT_EQ(default_state_dir(environment), "/home/u/.local/state/strata");
  EXPECT_EQ(default_socket(Environment()), "/run/strata/strata.sock");

  environment.root = true;
  EXPECT_EQ(default_socket(environment), "/run/strata/strata.sock");
  EXPECT_EQ(default_config(environment), "/etc/strata/strata.toml");
  EXPECT_EQ(default_state_dir(environment), "/var/lib/strata");

  environment.variables["STATE_DIRECTORY"] = "/var/lib/strata-0:/var/lib/other";
  EXPECT_EQ(default_state_dir(environment), "/var/lib/strata-0");
}

TEST(Locations, AClientPassesOverADeadSocketForTheSystems) {
  const test::TemporaryFolder folder;
  const Environment environment{{{"XDG_RUNTIME_DIR", folder.path()}}};
  const std::filesystem::path own = default_socket(environment);
  const std::filesystem::path system = folder / "system.sock";
  EXPECT_EQ(find_socket(environment, system), own);
  test::write_file(system, "");
  EXPECT_EQ(find_socket(environment, system), system);

  std::filesystem::create_directory(own.parent_path());
  sockaddr_un address{.sun_family = AF_UNIX};
  own.native().copy(address.sun_path, sizeof address.sun_path - 1);
  Descriptor listener(::socket(AF_UNIX, SOCK_STREAM, 0));
  ASSERT_EQ(::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  ASSERT_EQ(::listen(listener.get(), 1), 0);
  EXPECT_EQ(find_socket(environment, system), own);
  listener = Descriptor();
  EXPECT_EQ(find_socket(environment, system), system);
}

TEST(SettingTable, HelpAndTheManualHaveEveryRowAndItsDefault) {
  const std::string help = help_or_version(std::array{"--model", "m", "--help"}).value_or("");
  const Settings defaults =
      load_settings(std::array{"--model", "m"}, Environment{{{"HOME", "/nonexistent"}}});
  const std::string manual = test::read_file("docs/settings.md");
  for (const Setting& setting : setting_table()) {
    EXPECT_THAT(help, says(fmt::format("--{} ", setting.name)));
    EXPECT_THAT(manual, says(fmt::format("| `{}` |", setting.name)));
    if (setting.is_path) continue;
    const size_t row = manual.find(fmt::format("| `{}` |", setting.name));
    EXPECT_THAT(manual.substr(row, manual.find('\n', row) - row),
                says(fmt::format("| `{}` |", defaults.value(setting.name))));
  }
  EXPECT_EQ(help_or_version(std::array{"--version"}), fmt::format("stratad {}\n", version()));
  EXPECT_EQ(help_or_version(std::array{"--model", "m"}), std::nullopt);
}

}  // namespace
}  // namespace strata
