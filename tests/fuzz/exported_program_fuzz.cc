#include <algorithm>

#include "pipeline/model/exported/program_reader.h"
#include "tests/fuzz/fuzz_target.h"
#include "tests/pipeline/model/exported/sample_programs.h"

namespace tessera {
namespace {

// What the runner takes for granted.
void RequireRunnable(const TracedGraph& graph) {
  for (int index = 0; index < std::ssize(graph.calls); ++index) {
    const TracedCall& call = graph.calls[index];
    FuzzRequire(AllowedOperators().contains(call.name), "only allowed operators are called");
    for (const int operand : call.operands) {
      FuzzRequire(graph.values.at(operand).last_use.value_or(index) >= index,
                  "a value is kept until its last use");
      for (const std::optional<int>& result : call.results) {
        FuzzRequire(!result || operand < *result, "an operand is made before it is used");
      }
    }
  }
  for (const TracedValue& value : graph.values) {
    FuzzRequire(
        !value.batch_axis || (value.run > 0 && value.sizes.at(*value.batch_axis) % value.run == 0),
        "the samples take whole turns along a batch axis");
  }
  for (const int output : graph.outputs) {
    FuzzRequire(!graph.values.at(output).last_use, "an output is kept");
  }
}

}  // namespace

std::vector<std::string> FuzzSeeds() {
  const std::vector<SampleCall> calls = {
      {"einsum.default", "'equation':'...d,...ld->...l','tensors':[%0,%2]", "B,3"},
      {"view.default", "'self':%2,'size':[3B,4]", "3B,4"},
      {"native_dropout.default", "'input':%8,'p':0.5,'train':true", "3B,4"},
      {"arange.default", "'end':B,'dtype':{'dtype':'int64'}", "B"},
      {"index.Tensor", "'self':%2,'indices':[%10,null,%3]", "B,3"},
      {"pad.default", "'self':%7,'pad':[1,1],'value':{'float':'-inf'}", "B,5"},
      {"repeat_interleave.self_int", "'self':%0,'repeats':3,'dim':0", "3B,4"},
      {"softmax.int", "'self':%13,'dim':-1", "3B,4"}};
  const SampleProgram with_statistics = {.training = {{"mean.dim", "'self':%0,'dim':[0]", "4"}},
                                         .updates = "{'weight':1,'value':7}",
                                         .head_names = {"buy", "click"}};
  return {SampleProgram{calls, calls}.Text(), with_statistics.Text()};
}

void FuzzOne(std::string_view input) {
  TracedProgram program;
  try {
    program = ReadProgram(input);
  } catch (const ModuleError&) {
    return;
  }
  RequireRunnable(program.training);
  RequireRunnable(program.scoring);
  FuzzRequire(std::ranges::none_of(program.scoring.calls, &TracedCall::is_global),
              "scoring takes no statistics");
}

}  // namespace tessera
