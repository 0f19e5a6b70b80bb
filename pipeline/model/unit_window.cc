#include "pipeline/model/unit_window.h"

#include "pipeline/comm/communicator.h"

namespace tessera {

UnitWindow::UnitWindow(Device& device, Communicator& group, const ParameterLayout& layout,
                       float* values, float* gradients)
    : device_(device),
      group_(group),
      units_(layout.units()),
      held_values_(values),
      held_gradients_(gradients),
      values_(device, layout.largest_sharded_unit() * sizeof(float)),
      gradients_(device, layout.largest_sharded_unit() * sizeof(float)),
      is_scattered_(units_.size()) {}

const float* UnitWindow::Values(int unit, StreamHandle stream) {
  if (gathered_ != unit) {
    group_.AllGather(held_values_ + units_[unit].start, values_.data<float>(), units_[unit].share,
                     stream);
    gathered_ = unit;
  }
  return values_.data<float>();
}

float* UnitWindow::Gradients(int unit, StreamHandle stream) {
  if (collecting_ != unit) {
    ScatterGradients(stream);
    device_.Zero(gradients_.data(), units_[unit].size * sizeof(float), stream);
    collecting_ = unit;
  }
  return gradients_.data<float>();
}

void UnitWindow::FinishGradients(StreamHandle stream) {
  ScatterGradients(stream);
  is_scattered_.assign(units_.size(), false);
}

void UnitWindow::ScatterGradients(StreamHandle stream) {
  if (!collecting_) return;
  const int index = *collecting_;
  collecting_.reset();
  const ParameterUnit& unit = units_[index];
  auto* whole = gradients_.data<float>();
  float* held = held_gradients_ + unit.start;
  if (!is_scattered_[index]) {
    is_scattered_[index] = true;
    group_.ReduceScatter(whole, held, unit.share, stream);
    return;
  }
  // A shared module has brought the pass back to this unit.
  float* own = whole + group_.rank() * unit.share;
  group_.ReduceScatter(whole, own, unit.share, stream);
  device_.kernels().CopyMatrix({own, 1, unit.share, unit.share}, {held, 1, unit.share, unit.share},
                               /*accumulate=*/true, stream);
}

}  // namespace tessera
