#include "pipeline/model/parameters.h"

#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>
#include <utility>

#include "kernels/random.h"

namespace tessera {
namespace {

constexpr int64_t kAlignmentFloats = 16;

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

}  // namespace

int64_t Parameter::size() const {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Parameters::Parameters(Device& device)
    : device_(device),
      values_(device),
      gradients_(device),
      stash_(device),
      first_state_(device),
      second_state_(device) {}

int64_t Parameters::Add(std::string name, std::vector<int64_t> shape, Initializer initializer) {
  const Parameter& added =
      list_.emplace_back(std::move(name), std::move(shape), initializer, size_);
  size_ += RoundUp(added.size(), kAlignmentFloats);
  return added.offset;
}

void Parameters::Allocate(OptimizerKind optimizer, bool with_stash) {
  state_sizes_ = StateWidthsOf(optimizer, size_);
  values_.Resize(size_ * sizeof(float));
  gradients_.Resize((size_ + 1) * sizeof(float));
  stash_.Resize(with_stash ? size_ * sizeof(float) : 0);
  first_state_.Resize(state_sizes_.first * sizeof(float));
  second_state_.Resize(state_sizes_.second * sizeof(float));
}

void Parameters::Initialize(uint64_t seed, Stream& stream) {
  std::vector<float> drawn(size_);
  for (const Parameter& parameter : list_) {
    const uint64_t key = KeyOf(seed, parameter.name);
    for (int64_t index = 0, size = parameter.size(); index < size; ++index) {
      drawn[parameter.offset + index] = Draw(parameter.initializer, DeriveKey(key, index));
    }
  }
  RunAndWait(device_, stream, [&](StreamHandle handle) {
    device_.Copy(drawn.data(), values(0), size_ * sizeof(float), handle);
    device_.Zero(gradients(0), gradients_and_loss().size_bytes(), handle);
    device_.Zero(first_state_.data(), state_sizes_.first * sizeof(float), handle);
    device_.Zero(second_state_.data(), state_sizes_.second * sizeof(float), handle);
  });
}

void Parameters::Update(const OptimizerStep& step, StreamHandle stream) {
  UpdateFrom(gradients_, step, stream);
}

void Parameters::StashGradients(StreamHandle stream) {
  device_.Copy(gradients(0), stash_.data(), size_ * sizeof(float), stream);
}

void Parameters::UpdateFromStash(const OptimizerStep& step, StreamHandle stream) {
  UpdateFrom(stash_, step, stream);
}

void Parameters::UpdateFrom(const Buffer& gradients, const OptimizerStep& step,
                            StreamHandle stream) {
  device_.kernels().UpdateDense(values(0), gradients.data<float>(), first_state_.data<float>(),
                                second_state_.data<float>(), size_, step, stream);
}

}  // namespace tessera
