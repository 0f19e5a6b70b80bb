#include "pipeline/model/exported/exported_module.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "pipeline/device/cpu_device.h"
#include "pipeline/device/torch_cuda.h"
#include "pipeline/model/model_tree.h"
#include "proto/module_tree.pb.h"
#include "serializer/module_tree.h"
#include "tests/daemon/spec/scratch_folder.h"
#include "tests/pipeline/model/exported/sample_programs.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;

struct SampleJob {
  std::string bytes = SampleProgram().FileBytes();
  std::vector<std::string> dense = {"a", "b", "c", "d"};
  std::vector<EmbeddingBagConfig> tables = {{.name = "ids",
                                             .rows = 9,
                                             .dim = 4,
                                             .feature_names = {"seen", "user"},
                                             .max_lengths = {{"seen", 3}}}};
  std::vector<ModelHead> heads = {{}};

  // The file is gone by the time that this returns.
  std::shared_ptr<const Architecture> Build() const {
    const ScratchFolder folder;
    const std::string file = folder.Write("module.safetensors", bytes);
    return NewExportedArchitecture(file, NewPooledEmbeddings(tables, {}), dense, heads);
  }
};

TEST_CASE("the weights have the module's names, and start from the file that was opened") {
  const auto model = SampleJob().Build();
  const ParameterLayout layout(*model);
  REQUIRE(layout.list().size() == 2);
  CHECK_FALSE(layout.Find("module.mean")->is_trained);
  const Parameter& weight = *layout.Find("module.weight");
  CHECK(weight.is_trained);
  std::vector<float> values(3);
  weight.initializer.read(13, values);
  CHECK(values == std::vector<float>(3, 0.5F));
}

TEST_CASE("an initial weight that is not finite is refused") {
  SampleJob job;
  job.bytes.replace(job.bytes.size() - 4, 4, "\xFF\xFF\xFF\xFF");
  std::vector<float> values(4);
  CHECK_THROWS_WITH(ParameterLayout(*job.Build()).Find("module.mean")->initializer.read(0, values),
                    ContainsSubstring("mean holds a value that is not finite"));
}

TEST_CASE("the tree holds the program") {
  const SampleProgram program = {.head_names = {"buy", "click"}};
  const SampleJob job = {.bytes = program.FileBytes(), .heads = {{"click"}, {"buy"}}};
  const ModulePtr root =
      RebuildModules(SerializeModules(*job.Build(), ModelRegistry()), ModelRegistry());
  const auto& rebuilt = dynamic_cast<const Architecture&>(*root);
  CHECK(ExportedProgramOf(rebuilt) == program.Text());
  CHECK(rebuilt.heads().at(1).name == "buy");
  CHECK(TensorsOf(rebuilt).size() == 3);
}

TEST_CASE("it scores any number of rows on a CPU, and says what a GPU lacks") {
  const auto architecture = SampleJob().Build();
  CpuDevice device(1);
  Parameters parameters(device, ParameterLayout(*architecture));
  const auto model = architecture->Bind({device, parameters, /*max_rows=*/3});
  std::vector<float> values(3 * 16);
  const std::vector<int32_t> lengths = {2, 0, 3};
  for (const int rows : {3, 0, 1}) {
    const ModelBatch batch = {
        {values.data(), rows, 4, 4}, {values.data(), rows, 16, 16}, lengths.data()};
    const float* outputs = model->Score(batch, nullptr).outputs;
    CHECK(std::equal(outputs, outputs + rows, lengths.begin()));
  }

  // Only a wheel's LibTorch has CUDA.
  if (LoadTorchCuda().empty()) return;
  struct PretendedGpu : CpuDevice {
    using CpuDevice::CpuDevice;
    bool IsDiscrete() const override { return true; }
  } gpu(1);
  CHECK_THROWS_WITH(architecture->Bind({gpu, parameters, /*max_rows=*/3}),
                    ContainsSubstring("needs a LibTorch with CUDA") &&
                        ContainsSubstring("libtorch_cuda.so") && ContainsSubstring("gpu-bundle"));
}

TEST_CASE("a module that does not fit the job is refused") {
  SampleJob job;
  std::string cause;
  SECTION("too few dense features") {
    job.dense.pop_back();
    cause = "it takes 4 dense features, but the job has 3";
  }
  SECTION("dense features in another order") {
    job.dense = {"a", "c", "b", "d"};
    cause = R"(it takes "b" as dense feature 2, but the job has "c" there)";
  }
  SECTION("a missing feature") {
    job.tables[0].feature_names = {"seen"};
    cause = R"(it takes the embedding of "user")";
  }
  SECTION("a feature more") {
    job.tables[0].feature_names.emplace_back("item");
    cause = R"(it does not take the job's feature "item")";
  }
  SECTION("a column with two tables") {
    job.tables.push_back({.name = "more", .rows = 9, .dim = 4, .feature_names = {"user"}});
    cause = R"(it takes the embedding of "user", which is no sparse feature of the job, unlike )"
            R"("user@ids")";
  }
  SECTION("a pooled sequence") {
    job.tables[0].max_lengths.clear();
    cause = R"(it takes "seen" as a sequence of 3 x 4, but the job makes it a vector of 4)";
  }
  SECTION("a head more") {
    job.heads = {{"click"}, {"buy"}};
    cause = "its outputs number 1, but the job's heads 2";
  }
  SECTION("a head of another name") {
    job.bytes = SampleProgram{.head_names = {"buy", "click"}}.FileBytes();
    job.heads = {{"click"}, {"view"}};
    cause = R"(it has no output "view")";
  }
  SECTION("a file that is cut short") {
    job.bytes.pop_back();
    cause = "it is not a whole file of tessera.exported.save";
  }
  SECTION("a weight that the file lacks") {
    job.bytes.replace(job.bytes.find(R"("mean":)"), 6, R"("mode")");
    cause = "its program is damaged: the file lacks its weight mean";
  }
  CHECK_THROWS_WITH(job.Build(), ContainsSubstring("module.safetensors: " + cause));
}

}  // namespace
}  // namespace tessera
