#include <fmt/format.h>
#include <fmt/ranges.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <array>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "pipeline/model/exported/program_reader.h"
#include "tests/pipeline/model/exported/sample_programs.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Calls = std::vector<SampleCall>;

const SampleCall kTransposed = {"t.default", "'self':%0", "4,B"};
const SampleCall kPlaces = {"arange.default", "'end':B", "B"};

TracedProgram Read(const Calls& calls) {
  return ReadProgram(SampleProgram{calls, calls}.Text());
}

std::string Replaced(std::string text, const std::string& old, const std::string& now) {
  return text.replace(text.find(old), old.size(), now);
}

TEST_CASE("operators off the list are refused by name, all at once") {
  const Calls calls = {{"from_file.default", "'filename':'data'", "4"},
                       {"as_strided.default", "'self':%0", "B,4"},
                       {"add_.Tensor", "'self':%0,'other':1", "B,4"},
                       {"nonzero.default", "'self':%0", "{'other':'u0'},2"}};
  REQUIRE_THROWS_WITH(
      Read(calls), ContainsSubstring("not allowed: aten.from_file.default in top; aten.as_strided"
                                     ".default in top; aten.add_.Tensor in top; aten.nonzero"));
  REQUIRE_THROWS_WITH(ReadProgram(SampleProgram{.scoring = {{"rand.default", "", "4"}}}.Text()),
                      ContainsSubstring("aten.rand.default"));
}

TEST_CASE("calls that keep the samples apart are accepted") {
  const std::vector<Calls> cases = {
      {{"softmax.int", "'self':%0,'dim':-1", "B,4"}},
      {kTransposed, {"softmax.int", "'self':%7,'dim':0", "4,B"}},
      {{"softmax.int", "'self':%4,'dim':0", "4,4"}},
      {kTransposed, {"matmul.default", "'self':%4,'other':%7", "4,B"}},
      {{"einsum.default", "'equation':'...d, ...ld -> ...l','tensors':[%0,%2]", "B,3"}},
      {{"einsum.default", "'equation':'bd,bld->lb','tensors':[%0,%2]", "3,B"}},
      {{"repeat.default", "'self':%4,'repeats':[B,1,1]", "B,4,4"},
       {"cat.default", "'tensors':[%7,%2],'dim':1", "B,7,4"}},
      {kPlaces, {"index.Tensor", "'self':%2,'indices':[%7,%3]", "B,4"}},
      {{"index.Tensor", "'self':%2,'indices':[null,%6]", "B,2,4"}},
      {{"embedding.default", "'weight':%4,'indices':%3", "B,4"}},
      {{"gather.default", "'self':%0,'dim':1,'index':%1", "B,4"}},
      {{"pad.default", "'self':%0,'pad':[1,1,0,0]", "B,6"}},
      {{"tril.default", "'self':%2", "B,3,4"}},
      {{"view.default", "'self':%2", "3B,4"},
       {"repeat_interleave.self_int", "'self':%0,'repeats':3,'dim':0", "3B,4"},
       {"add.Tensor", "'self':%7,'other':%8", "3B,4"}},
  };
  for (const Calls& calls : cases) {
    CAPTURE(calls.back().name, calls.back().arguments);
    CHECK(Read(calls).scoring.calls.size() == calls.size());
  }
}

TEST_CASE("calls that mix samples, or tell of a rank's batch, are refused by name") {
  const std::vector<std::pair<std::string, Calls>> cases = {
      {"works along the batch axis", {{"softmax.int", "'self':%0,'dim':0", "B,4"}}},
      {"works along", {kTransposed, {"cumsum.default", "'self':%7,'dim':-1", "4,B"}}},
      {"works along", {{"roll.default", "'self':%0,'shifts':[1],'dims':[]", "B,4"}}},
      {"works along", {{"flip.default", "'self':%0,'dims':[1,-2]", "B,4"}}},
      {"works along", {{"amax.default", "'self':%0,'dim':[0]", "4"}}},
      {"works along", {{"select.int", "'self':%0,'dim':0,'index':0", "4"}}},
      {"works along", {{"cat.default", "'tensors':[%0,%1],'dim':0", "2B,4"}}},
      {"works along", {kTransposed, {"matmul.default", "'self':%7,'other':%1", "4,4"}}},
      {"works along", {{"einsum.default", "'equation':'id,jd->i','tensors':[%0,%1]", "B"}}},
      {"works along", {{"index.Tensor", "'self':%0,'indices':[%3]", "B,4"}}},
      {"works along", {{"index_select.default", "'self':%0,'dim':0,'index':%3", "B,4"}}},
      {"works along", {{"embedding.default", "'weight':%0,'indices':%3", "B,4"}}},
      {"works along", {{"scatter.value", "'self':%0,'dim':1,'index':%4,'value':1", "B,4"}}},
      {"works along", {{"pad.default", "'self':%0,'pad':[0,0,1,-1]", "B,4"}}},
      {"works along", {{"tril.default", "'self':%0", "B,4"}}},
      {"works along", {kTransposed, {"conv1d.default", "'input':%7,'weight':%4", "4,B"}}},
      {"pairs samples", {kTransposed, {"matmul.default", "'self':%0,'other':%7", "B,B"}}},
      {"moves values from one sample", {{"view.default", "'self':%0", "4,B"}}},
      {"joins tensors that hold the samples in different orders",
       {{"view.default", "'self':%2", "3B,4"},
        {"repeat.default", "'self':%0,'repeats':[3,1]", "3B,4"},
        {"add.Tensor", "'self':%7,'other':%8", "3B,4"}}},
      {"computes with the batch size", {{"div.Tensor", "'self':%0,'other':B", "B,4"}}},
      {"computes with the batch size", {{"full.default", "'size':[B],'fill_value':B", "B"}}},
      {"computes with the samples' places", {kPlaces, {"add.Tensor", "'self':%3,'other':%7", "B"}}},
      {"computes with the samples' places",
       {kPlaces, {"index.Tensor", "'self':%4,'indices':[%7]", "B,4"}}},
      {"has the size or argument `batch - 1`",
       {{"slice.Tensor", "'self':%0,'dim':0,'start':1", "{'other':'batch - 1'},4"}}},
      {"sets scale_grad_by_freq",
       {{"embedding.default", "'weight':%4,'indices':%3,'scale_grad_by_freq':true", "B,4"}}},
  };
  for (const auto& [cause, calls] : cases) {
    CAPTURE(calls.back().arguments);
    CHECK_THROWS_WITH(ReadProgram(SampleProgram{.training = calls}.Text()),
                      ContainsSubstring(fmt::format("{} in top {}", calls.back().name, cause)));
  }
}

TEST_CASE("sums over the batch are global in training, and refused in scoring") {
  const Calls calls = {{"mean.dim", "'self':%0,'dim':[0]", "4"},
                       {"sum.dim_IntList", "'self':%0,'dim':[1]", "B"},
                       {"sum.default", "'self':%4", ""}};
  const TracedGraph graph =
      ReadProgram(SampleProgram{.training = calls, .updates = "{'weight':1,'value':7}"}.Text())
          .training;
  CHECK(graph.calls[0].is_global);
  CHECK_FALSE(graph.calls[1].is_global);
  CHECK_FALSE(graph.calls[2].is_global);
  CHECK_FALSE(graph.values[7].last_use.has_value());
  CHECK_THROWS_WITH(Read(calls), ContainsSubstring("aten.mean.dim in top takes statistics"));
}

TEST_CASE("a reshape is accepted just if every element stays with its sample") {
  constexpr int kRows = 7;
  std::mt19937 random(1);
  // Three axes that hold 24 elements of each sample.
  const auto random_value = [&] {
    TracedValue value = {{1, 1, 1}, static_cast<int>(random() % 3)};
    for (const int factor : {2, 2, 2, 3}) {
      value.sizes[random() % 3] *= factor;
    }
    return value;
  };
  const auto text_of = [](const TracedValue& value) {
    std::array<std::string, 3> sizes;
    for (int axis = 0; axis < 3; ++axis) {
      sizes[axis] = fmt::format("{}{}", value.sizes[axis], axis == value.batch_axis ? "B" : "");
    }
    return fmt::format("{}", fmt::join(sizes, ","));
  };
  // Of each element, if the samples take turns along the batch axis with `run` elements each.
  const auto samples_of = [&](const TracedValue& value, int64_t run) {
    std::vector<int64_t> samples(value.Elements() * kRows);
    for (int64_t element = 0; element < std::ssize(samples); ++element) {
      samples[element] = element / value.Elements(*value.batch_axis + 1) / run % kRows;
    }
    return samples;
  };

  int accepted = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const TracedValue before = random_value();
    const TracedValue after = random_value();
    const Calls calls = {{"zeros.default", "", text_of(before)},
                         {"view.default", "'self':%7", text_of(after)}};
    CAPTURE(calls[0].shape, calls[1].shape);
    std::optional<int64_t> fitting_run;
    const int64_t share = after.sizes[*after.batch_axis];
    for (int64_t run = 1; run <= share; ++run) {
      if (share % run == 0 &&
          samples_of(after, run) == samples_of(before, before.sizes[*before.batch_axis])) {
        fitting_run = run;
      }
    }
    if (fitting_run) {
      CHECK(Read(calls).training.values[8].run == *fitting_run);
      ++accepted;
    } else {
      CHECK_THROWS_WITH(Read(calls), ContainsSubstring("from one sample to another"));
    }
  }
  CHECK(accepted > 20);
  CHECK(accepted < 180);
}

TEST_CASE("a damaged program is refused with the cause") {
  const Calls calls = {{"native_dropout.default", "'input':%0,'p':0.5", "B,4"}};
  const std::string good = SampleProgram{calls, calls}.Text();
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"not JSON", good.substr(0, good.size() / 2)},
      {"not JSON", std::string(100'000, '[') + std::string(100'000, ']')},
      {"more than 8 MiB", good + std::string(kMaxProgramBytes, ' ')},
      {"format 2, which is newer", Replaced(good, "version\":1", "version\":2")},
      {"within its range", Replaced(good, "\"value\":0", "\"value\":7")},
      {"within its range", Replaced(good, "[4,4]", "[4,-4]")},
      {"2^31 elements", Replaced(good, "[4,4]", "[2000000000,2000000000,2000000000]")},
      {"no name of its own", Replaced(good, "\"mean\"", "\"weight\"")},
      {"control character", Replaced(good, "\"top\"", "\"\\u001b[2J\"")},
      {"the type complex64", Replaced(good, "float32", "complex64")},
      {"do not fit its shape", Replaced(good, "1.5,", "")},
      {"wrong arguments", Replaced(good, "0.5", "1.5")},
      {"one number for each sample", Replaced(good, "[3]", "[0]")},
      {"update of weight", SampleProgram{.updates = "{'weight':0,'value':4}"}.Text()},
      {"update of mean", SampleProgram{.updates = "{'weight':1,'value':0}"}.Text()},
      {"changes its buffer mean in eval mode",
       Replaced(good, "\"updates\":[]}}", R"("updates":[{"weight":1,"value":5}]}})")},
  };
  for (const auto& [cause, text] : cases) {
    CHECK_THROWS_WITH(ReadProgram(text), ContainsSubstring(cause));
  }
}

}  // namespace
}  // namespace tessera
