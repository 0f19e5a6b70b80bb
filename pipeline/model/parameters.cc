#include "pipeline/model/parameters.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <stdexcept>

#include "kernels/random.h"
#include "pipeline/comm/communicator.h"

namespace tessera {
namespace {

// Initial values reach the device in pieces of this size.
constexpr int64_t kDrawnAtOnce = int64_t{1} << 18;

float Draw(const Initializer& initializer, uint64_t element_key) {
  if (initializer.kind == Initializer::Kind::kConstant)
    return static_cast<float>(initializer.scale);
  if (initializer.kind == Initializer::Kind::kUniform) {
    return UniformFromBits(RandomBits(element_key, 0), static_cast<float>(initializer.scale));
  }
  // The Box-Muller transform, of two numbers in (0, 1).
  const double first = (RandomBits(element_key, 0) + 0.5) * 0x1p-32;
  const double second = (RandomBits(element_key, 1) + 0.5) * 0x1p-32;
  const double normal = std::sqrt(-2 * std::log(first)) * std::cos(2 * std::numbers::pi * second);
  return static_cast<float>(initializer.scale * normal);
}

// `values` are a parameter's elements from `first` on.
void FillInitial(const Initializer& initializer, uint64_t key, int64_t first,
                 std::span<float> values) {
  if (initializer.read) return initializer.read(first, values);
  for (int64_t index = 0; index < std::ssize(values); ++index) {
    values[index] = Draw(initializer, DeriveKey(key, first + index));
  }
}

}  // namespace

Parameters::Parameters(Device& device, ParameterLayout layout, const ParameterOptions& options)
    : device_(device),
      layout_(std::move(layout)),
      group_(options.group),
      rank_(options.group == nullptr ? 0 : options.group->rank()),
      state_sizes_(StateWidthsOf(options.optimizer, layout_.held_size())),
      values_(device, held_bytes()),
      gradients_(device, held_bytes() + sizeof(float)),
      stash_(device, options.with_stash ? held_bytes() : 0),
      first_state_(device, state_sizes_.first * sizeof(float)),
      second_state_(device, state_sizes_.second * sizeof(float)),
      squares_(device, sizeof(float)),
      squares_workspace_(device, device.kernels().SquaresWorkspaceBytes(layout_.held_size())),
      scratch_(device) {
  if (!layout_.is_sharded()) return;
  const ParameterUnit& unit = layout_.units().front();
  if (options.group == nullptr || options.group->size() * unit.share != unit.size) {
    throw std::logic_error("sharded parameters need the group of ranks that they are laid out for");
  }
  window_.emplace(device, *options.group, layout_, values_.data<float>(), gradients_.data<float>());
}

void Parameters::Initialize(uint64_t seed, Stream& stream) {
  RunAndWait(device_, stream, [this](StreamHandle handle) {
    for (const Buffer* buffer : {&values_, &gradients_, &stash_, &first_state_, &second_state_}) {
      if (buffer->data() != nullptr) device_.Zero(buffer->data(), held_bytes(), handle);
    }
    device_.Zero(loss(), sizeof(float), handle);
  });
  std::vector<float> drawn;
  for (const Parameter& parameter : list()) {
    const uint64_t key = KeyOf(seed, parameter.name);
    const ParameterSlice slice = SliceOf(parameter);
    for (int64_t first = slice.begin; first < slice.end; first += kDrawnAtOnce) {
      drawn.resize(std::min(kDrawnAtOnce, slice.end - first));
      FillInitial(parameter.initializer, key, first, drawn);
      float* target = slice.values + (first - slice.begin);
      RunAndWait(device_, stream, [&](StreamHandle handle) {
        device_.Copy(drawn.data(), target, drawn.size() * sizeof(float), handle);
      });
    }
  }
}

void Parameters::Update(const OptimizerStep& step, StreamHandle stream) {
  UpdateFrom(gradients_, step, stream);
}

void Parameters::StashGradients(StreamHandle stream) {
  device_.Copy(gradients_.data(), stash_.data(), held_bytes(), stream);
}

void Parameters::UpdateFromStash(const OptimizerStep& step, StreamHandle stream) {
  UpdateFrom(stash_, step, stream);
}

void Parameters::UpdateFrom(const Buffer& gradients, const OptimizerStep& step,
                            StreamHandle stream) {
  const float* squares = std::isfinite(step.clip_norm) ? SumOfSquares(gradients, stream) : nullptr;
  const DenseArrays arrays = {.parameters = values_.data<float>(),
                              .gradients = gradients.data<float>(),
                              .first_state = first_state_.data<float>(),
                              .second_state = second_state_.data<float>(),
                              .size = layout_.trained_size()};
  device_.kernels().UpdateDense(arrays, squares, step, stream);
}

const float* Parameters::SumOfSquares(const Buffer& gradients, StreamHandle stream) {
  // In a sum over the ranks, only one may count the unit that all of them hold.
  const bool counts_all = !layout_.is_sharded() || rank_ == 0;
  const int64_t size = counts_all ? layout_.trained_size() : layout_.units().back().start;
  auto* sum = squares_.data<float>();
  device_.kernels().SumSquares(gradients.data<float>(), size, sum, squares_workspace_.data(),
                               stream);
  if (layout_.is_sharded()) group_->AllReduce(sum, 1, stream);
  return sum;
}

bool Parameters::IsSharded(const Parameter& parameter) const {
  return layout_.units()[parameter.unit].is_sharded;
}

std::pair<int64_t, int64_t> Parameters::RangeOf(const Parameter& parameter, int rank) const {
  return layout_.RangeOf(parameter, rank);
}

ParameterSlice Parameters::SliceOf(const Parameter& parameter) const {
  const auto [begin, end] = RangeOf(parameter, rank_);
  return {.begin = begin,
          .end = end,
          .values = PartOf(values_, parameter),
          .first_state = PartOf(first_state_, parameter),
          .second_state = PartOf(second_state_, parameter),
          .stash = PartOf(stash_, parameter)};
}

float* Parameters::GradientsOf(const Parameter& parameter) const {
  return PartOf(gradients_, parameter);
}

float* Parameters::PartOf(const Buffer& buffer, const Parameter& parameter) const {
  if (buffer.data() == nullptr) return nullptr;
  return buffer.data<float>() + layout_.PlaceOf(parameter, rank_);
}

std::span<float> Parameters::replicated_gradients_and_loss() const {
  return {gradients_.data<float>() + layout_.units().back().start, loss() + 1};
}

void Parameters::BeginForward() {
  if (window_) window_->ForgetValues();
}

const float* Parameters::Read(const Parameter& parameter, StreamHandle stream) {
  if (!IsSharded(parameter)) return PartOf(values_, parameter);
  return window_->Values(parameter.unit, stream) + parameter.offset;
}

void Parameters::BeginBackward(StreamHandle stream) {
  for (const Parameter& parameter : list()) {
    if (!parameter.is_shared() || IsSharded(parameter)) continue;
    device_.Zero(GradientsOf(parameter), parameter.size() * sizeof(float), stream);
  }
}

float* Parameters::Gradient(const Parameter& parameter, StreamHandle stream) {
  if (!IsSharded(parameter)) return GradientsOf(parameter);
  return window_->Gradients(parameter.unit, stream) + parameter.offset;
}

void Parameters::EndBackward(StreamHandle stream) {
  if (window_) window_->FinishGradients(stream);
}

void Parameters::ReserveScratch(size_t bytes) {
  if (bytes <= scratch_bytes_) return;
  scratch_.Resize(bytes);
  scratch_bytes_ = bytes;
}

}  // namespace tessera
