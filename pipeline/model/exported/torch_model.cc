// Runs an exported module's program with LibTorch, over Tessera's memory and on its stream.

#include <ATen/Context.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>
#include <c10/core/AutogradState.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <utility>

#include "pipeline/device/torch_cuda.h"
#include "pipeline/model/exported/program_binder.h"
#include "pipeline/model/exported/torch_graph.h"
#include "pipeline/model/pointwise_model.h"

namespace tessera {
namespace {

// LibTorch's name for the calling thread's device.
c10::Device OpenTorchDevice(const Device& device) {
  if (const std::string failure = device.IsDiscrete() ? LoadTorchCuda() : ""; !failure.empty()) {
    throw std::runtime_error(fmt::format(
        "an exported module on a GPU needs a LibTorch with CUDA, and this worker's has none ({}). "
        "Use the workers of `./dev gpu-bundle`, which run on a CUDA wheel of PyTorch, or --device "
        "cpu.",
        failure));
  }
  at::Context& context = at::globalContext();
  // The gradients of indexing would otherwise be added up in any order.
  context.setDeterministicAlgorithms(true, /*warn_only=*/true);
  context.setDeterministicFillUninitializedMemory(false);
  if (!device.IsDiscrete()) return c10::kCPU;
  context.setAllowTF32CuBLAS(false);
  context.setAllowTF32CuDNN(false);
  context.lazyInitDevice(c10::kCUDA);
  return c10::impl::VirtualGuardImpl(c10::kCUDA).getDevice();
}

// While it lives, LibTorch works on this stream, and autograd on this thread.
class PassGuard {
 public:
  PassGuard(c10::Device device, StreamHandle stream, bool is_training)
      : before_(c10::AutogradState::get_tls_state()) {
    // The id of a CUDA stream that LibTorch did not make is its handle.
    const auto id = reinterpret_cast<c10::StreamId>(stream);
    if (device.is_cuda()) stream_.reset_stream(c10::Stream(c10::Stream::UNSAFE, device, id));
    c10::AutogradState::get_tls_state().set_grad_mode(is_training);
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  }
  PassGuard(const PassGuard&) = delete;
  ~PassGuard() { c10::AutogradState::set_tls_state(before_); }

 private:
  c10::AutogradState before_;
  c10::OptionalStreamGuard stream_;
};

class TorchModel : public PointwiseModel {
 public:
  TorchModel(const Scope& scope, const ProgramBinding& binding,
             std::vector<const Parameter*> weights)
      : PointwiseModel(scope, binding.heads),
        scope_(scope),
        binding_(binding),
        program_(*binding_.program),
        weights_(std::move(weights)),
        device_(OpenTorchDevice(scope.device)),
        outputs_(scope.device, scope.max_rows * binding.heads.size() * sizeof(float)) {}

  // LibTorch would keep the GPU's memory for this job's stream, which no later job has.
  ~TorchModel() override {
    constants_.clear();
    taped_ = {};
    if (!device_.is_cuda()) return;
    try {
      c10::getDeviceAllocator(c10::kCUDA)->emptyCache();
    } catch (const c10::Error& error) {
      std::fprintf(stderr, "freeing LibTorch's memory: %s\n", error.what_without_backtrace());
    }
  }

  bool is_replayable() const override { return false; }

 private:
  // What a training pass leaves for its backward pass.
  struct Taped {
    std::vector<at::Tensor> embeddings;
    std::vector<at::Tensor> weights;
    std::vector<at::Tensor> updates;
    at::Tensor outputs;  // Undefined if the graph did not run.
  };

  const float* Forward(const ModelBatch& batch, bool is_training, StreamHandle stream) override {
    const PassGuard guard(device_, stream, is_training);
    try {
      RunGraph({scope_, batch, device_, stream, is_training});
    } catch (const c10::Error& error) {
      ThrowTorchError(error, "forward pass");
    }
    return outputs_.data<float>();
  }

  void RunGraph(const TorchPass& pass) {
    const TracedGraph& graph = pass.is_training ? program_.training : program_.scoring;
    const int64_t rows = pass.batch.rows();
    Taped taped = {.weights = ReadWeights(pass)};
    // A rank without rows takes part in global sums with a blank sample, which counts for nothing.
    if (rows > 0 || !graph.updates.empty() ||
        std::ranges::any_of(graph.calls, &TracedCall::is_global)) {
      const std::vector<at::Tensor> values = RunTracedGraph(graph, pass, InputsOf(pass, taped));
      std::vector<at::Tensor> columns;
      columns.reserve(binding_.outputs.size());
      for (const int output : binding_.outputs) {
        columns.push_back(values[graph.outputs[output]].to(c10::kFloat).unsqueeze(1));
      }
      taped.outputs = at::cat(columns, 1);
      const int64_t heads = std::ssize(columns);
      const Matrix outputs = {outputs_.data<float>(), rows, heads, heads};
      if (rows > 0) View(outputs).copy_(taped.outputs.detach());
      // A copy, since it may be another weight, which is updated before it.
      for (const TracedGraph::Update& update : graph.updates) {
        taped.updates.push_back(values[update.value].detach().clone());
      }
    }
    if (pass.is_training) taped_ = std::move(taped);
  }

  // Autograd needs all of them at once, so those of sharded units are copied as they are gathered.
  std::vector<at::Tensor> ReadWeights(const TorchPass& pass) const {
    std::vector<at::Tensor> tensors;
    tensors.reserve(weights_.size());
    for (const Parameter* weight : weights_) {
      at::Tensor tensor = View(scope_.parameters.Read(*weight, pass.stream), *weight);
      if (scope_.parameters.IsSharded(*weight)) tensor = tensor.clone();
      tensors.push_back(tensor.requires_grad_(pass.is_training && weight->is_trained));
    }
    return tensors;
  }

  // In the order of TracedGraph::values.
  std::vector<at::Tensor> InputsOf(const TorchPass& pass, Taped& taped) {
    const ModelBatch& batch = pass.batch;
    std::vector<at::Tensor> values = {ViewOrBlank(batch.dense)};
    for (const EmbeddedFeature& feature : binding_.features) {
      at::Tensor vectors =
          ViewOrBlank(ColumnsOf(batch.pooled, feature.first_column, feature.columns()));
      if (feature.max_length > 0) vectors = vectors.unflatten(1, {feature.max_length, feature.dim});
      values.push_back(vectors.detach().requires_grad_(pass.is_training));
      taped.embeddings.push_back(values.back());
    }
    for (const EmbeddedFeature& feature : binding_.features) {
      if (feature.max_length > 0) values.push_back(LengthsOf(feature, batch));
    }
    for (size_t index = 0; index < weights_.size(); ++index) {
      values.push_back(taped.weights[index].to(ScalarTypeOf(program_.weights[index].type)));
    }
    while (constants_.size() < program_.constants.size()) {
      constants_.push_back(Upload(program_.constants[constants_.size()]));
    }
    values.insert(values.end(), constants_.begin(), constants_.end());
    return values;
  }

  void Backward(Matrix output_gradient, Matrix pooled_gradient, StreamHandle stream) override {
    const PassGuard guard(device_, stream, /*is_training=*/false);
    const Taped taped = std::exchange(taped_, {});
    try {
      if (taped.outputs.defined() && taped.outputs.requires_grad()) {
        taped.outputs.backward(ViewOrBlank(output_gradient));
      }
      StoreGradients(taped, pooled_gradient, stream);
      for (size_t index = 0; index < taped.updates.size(); ++index) {
        taped.weights[program_.training.updates[index].weight].copy_(taped.updates[index]);
      }
    } catch (const c10::Error& error) {
      ThrowTorchError(error, "backward pass");
    }
  }

  void StoreGradients(const Taped& taped, Matrix pooled_gradient, StreamHandle stream) const {
    const bool has_rows = pooled_gradient.rows > 0;
    const auto store = [has_rows](const at::Tensor& leaf, const at::Tensor& target) {
      if (has_rows && leaf.grad().defined()) {
        target.copy_(leaf.grad().reshape(target.sizes()));
      } else {
        target.zero_();
      }
    };
    for (size_t index = 0; index < weights_.size(); ++index) {
      const Parameter& weight = *weights_[index];
      store(taped.weights[index], View(scope_.parameters.Gradient(weight, stream), weight));
    }
    for (size_t index = 0; has_rows && index < binding_.features.size(); ++index) {
      const EmbeddedFeature& feature = binding_.features[index];
      store(taped.embeddings[index],
            View(ColumnsOf(pooled_gradient, feature.first_column, feature.columns())));
    }
  }

  at::Tensor View(const void* data, c10::IntArrayRef sizes, at::OptionalIntArrayRef strides,
                  c10::ScalarType type) const {
    return at::for_blob(const_cast<void*>(data), sizes)
        .strides(strides)
        .options(at::TensorOptions(type).device(device_))
        .target_device(device_)
        .make_tensor();
  }

  at::Tensor View(const float* data, const Parameter& parameter) const {
    return View(data, parameter.shape, std::nullopt, c10::kFloat);
  }

  at::Tensor View(const Matrix& matrix) const {
    return View(matrix.data, {matrix.rows, matrix.columns}, c10::IntArrayRef{matrix.stride, 1},
                c10::kFloat);
  }

  at::Tensor ViewOrBlank(const Matrix& matrix) const {
    if (matrix.rows > 0 && matrix.columns > 0) return View(matrix);
    return at::zeros({std::max<int64_t>(matrix.rows, 1), matrix.columns}, device_);
  }

  at::Tensor LengthsOf(const EmbeddedFeature& feature, const ModelBatch& batch) const {
    if (batch.rows() == 0) {
      return at::zeros({1}, at::TensorOptions(c10::kLong).device(device_)).add(feature.max_length);
    }
    const int32_t* lengths = batch.lengths + feature.sequence * scope_.max_rows;
    return View(lengths, {batch.rows()}, std::nullopt, c10::kInt).to(c10::kLong);
  }

  at::Tensor Upload(const TracedConstant& constant) const {
    const bool is_floating = IsFloating(constant.type);
    const at::Tensor on_host = at::zeros(constant.shape, is_floating ? c10::kDouble : c10::kLong);
    if (is_floating) {
      std::ranges::copy(constant.numbers, on_host.data_ptr<double>());
    } else {
      std::ranges::copy(constant.integers, on_host.data_ptr<int64_t>());
    }
    return on_host.to(device_, ScalarTypeOf(constant.type));
  }

  Scope scope_;
  ProgramBinding binding_;
  const TracedProgram& program_;
  std::vector<const Parameter*> weights_;
  c10::Device device_;
  Buffer outputs_;
  std::vector<at::Tensor> constants_;  // Made in the first pass, which has a stream.
  Taped taped_;
};

std::unique_ptr<Model> BindWithTorch(const Scope& scope, const ProgramBinding& binding,
                                     std::vector<const Parameter*> weights) {
  return std::make_unique<TorchModel>(scope, binding, std::move(weights));
}

[[maybe_unused]] const bool kIsRegistered = (SetProgramBinder(BindWithTorch), true);

}  // namespace
}  // namespace tessera
