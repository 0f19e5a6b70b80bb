// Trained id weights. The backward pass first writes each id's term of its parameter's gradient,
// which is nearly all the work. Then one thread for each processor adds those in order, in double.

#include "kernels/processors.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cpu/lookup_size.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/operations.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/processors.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
HWY_INLINE float Dot(const T* row, const float* gradient, int64_t width) {
  const FloatTag tag;
  Floats sum = hn::Zero(tag);
  int64_t column = 0;
  for (; width - column >= kLanes; column += kLanes) {
    sum = hn::MulAdd(LoadFloats<false>(row + column, kLanes),
                     LoadFloats<false>(gradient + column, kLanes), sum);
  }
  if (column < width) {
    sum = hn::MulAdd(LoadFloats<true>(row + column, width - column),
                     LoadFloats<true>(gradient + column, width - column), sum);
  }
  return hn::ReduceSum(tag, sum);
}

template <typename T>
void WeightGradientsOf(const TileView& tile, const Segment& segment, Range bags,
                       const float* pooled_gradients, float* results) {
  const auto* table = static_cast<const T*>(tile.weights);
  const int64_t width = tile.width;
  const int64_t* offsets = segment.offsets;
  const int64_t* ids = segment.ids;
  const int64_t ids_end = offsets[bags.end];
  const int64_t rows_ahead = PrefetchDistance(width * sizeof(T));
  const int64_t bags_ahead = PrefetchDistance(width * kFloatBytes) / 2;
  const auto prefetch_row = [&](int64_t index) HWY_ATTR {
    if (index < ids_end) Prefetch(table + ids[index] * width, width * sizeof(T));
  };
  for (int64_t index = 0; index < rows_ahead; ++index) {
    prefetch_row(offsets[bags.begin] + index);
  }
  for (int64_t bag = bags.begin; bag < bags.end; ++bag) {
    const float* gradient = pooled_gradients + segment.pooled_offset + bag * segment.pooled_stride;
    if (bag + bags_ahead < bags.end) {
      Prefetch(gradient + bags_ahead * segment.pooled_stride, width * kFloatBytes);
    }
    for (int64_t index = offsets[bag]; index < offsets[bag + 1]; ++index) {
      prefetch_row(index + rows_ahead);
      results[index] = Dot(table + ids[index] * width, gradient, width);
    }
  }
}

// Writes the gradient of the weight of each id in these bags, at the id's index in the segment.
void WeightGradients(const TileView& tile, const Segment& segment, Range bags,
                     const float* pooled_gradients, float* results) {
  switch (tile.dtype) {
    case Dtype::kFp32:
      return WeightGradientsOf<float>(tile, segment, bags, pooled_gradients, results);
    case Dtype::kFp16:
      return WeightGradientsOf<Fp16>(tile, segment, bags, pooled_gradients, results);
    case Dtype::kBf16:
      return WeightGradientsOf<Bf16>(tile, segment, bags, pooled_gradients, results);
  }
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::cpu {

HWY_EXPORT(WeightGradients);

namespace {

// About what one id costs where its row is not read, as ParallelFor counts it.
constexpr int64_t kBytesPerId = 16;

// A lookup of only the segments that name a processor.
class ProcessedLookup {
 public:
  explicit ProcessedLookup(const Lookup& whole) : tiles_(whole.tiles) {
    int64_t bags = 0;
    for (Segment segment : std::span(whole.segments.host, whole.segments.size)) {
      if (segment.processor < 0 || segment.id_count == 0) continue;
      segment.bags_before = bags;
      segment.ids_before = ids_;
      segments_.push_back(segment);
      bags += segment.bags;
      ids_ += segment.id_count;
    }
  }

  Lookup lookup() const {
    return {tiles_, {segments_.data(), segments_.data(), static_cast<int32_t>(segments_.size())}};
  }
  const std::vector<Segment>& segments() const { return segments_; }
  int64_t ids() const { return ids_; }

 private:
  Mirrored<TileView> tiles_;
  std::vector<Segment> segments_;
  int64_t ids_ = 0;
};

void SumTerms(const ProcessedLookup& processed, const float* terms, int64_t index,
              const Processor& processor) {
  const WeightFunction function(processor);
  thread_local Scratch<double> scratch;
  double* sums = scratch.Reserve(processor.size);
  std::fill_n(sums, processor.size, 0.0);
  for (const Segment& segment : processed.segments()) {
    if (segment.processor != index) continue;
    for (int64_t id = 0; id < segment.id_count; ++id) {
      sums[function.ParameterOf(segment.processor_inputs[id])] += terms[segment.ids_before + id];
    }
  }
  std::copy_n(sums, processor.size, processor.gradients);
}

}  // namespace

void ApplyProcessors(const Lookup& lookup, Mirrored<Processor> processors) {
  const ProcessedLookup processed(lookup);
  LookupSize size = SizeOfLookup(processed.lookup());
  size.bytes = size.ids * kBytesPerId;
  ParallelForBags(processed.lookup(), size, [&](const Segment& segment, Range bags) {
    const WeightFunction function(processors.host[segment.processor]);
    auto* weights = const_cast<float*>(segment.weights);
    for (int64_t id = segment.offsets[bags.begin]; id < segment.offsets[bags.end]; ++id) {
      weights[id] = function.Weight(segment.processor_inputs[id]);
    }
  });
}

size_t ProcessorWorkspaceBytes(const Lookup& lookup) {
  return ProcessedLookup(lookup).ids() * kFloatBytes;
}

void ProcessorsBackward(const Lookup& lookup, Mirrored<Processor> processors,
                        const float* pooled_gradients, void* workspace) {
  const ProcessedLookup processed(lookup);
  auto* all_terms = static_cast<float*>(workspace);
  const auto write_terms = [&](const Segment& segment, Range bags) {
    float* terms = all_terms + segment.ids_before;
    HWY_DYNAMIC_DISPATCH(WeightGradients)(lookup.tiles.host[segment.tile], segment, bags,
                                          pooled_gradients, terms);
    const WeightFunction function(processors.host[segment.processor]);
    for (int64_t id = segment.offsets[bags.begin]; id < segment.offsets[bags.end]; ++id) {
      terms[id] *= function.Slope(segment.processor_inputs[id]);
    }
  };
  ParallelForBags(processed.lookup(), SizeOfLookup(processed.lookup()), write_terms);
  ParallelFor(processors.size, 1, processed.ids() * kBytesPerId, [&](Range one) {
    SumTerms(processed, all_terms, one.begin, processors.host[one.begin]);
  });
}

}  // namespace tessera::cpu
#endif
