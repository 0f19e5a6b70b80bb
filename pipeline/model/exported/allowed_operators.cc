#include "pipeline/model/exported/allowed_operators.h"

#include <sstream>

namespace tessera {
namespace {

struct Family {
  OperatorKind kind;
  const char* names;  // Without `aten.` and `.default`.
};

constexpr const char* kArithmetic = R"(
    abs add.Scalar add.Tensor addcdiv addcmul ceil clamp clamp.Tensor clamp_max clamp_min clip
    div.Scalar div.Tensor div.Tensor_mode floor floor_divide fmod.Scalar fmod.Tensor frac
    lerp.Scalar lerp.Tensor maximum minimum max.other min.other mul.Scalar mul.Tensor nan_to_num neg
    pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor reciprocal remainder.Scalar remainder.Tensor
    round rsqrt rsub.Scalar rsub.Tensor sign sqrt square sub.Scalar sub.Tensor trunc
    acos asin asinh atan atan2 atanh cos cosh erf erfc exp exp2 expm1 log log10 log1p log2 logaddexp
    logit sin sinh tan)";

constexpr const char* kActivations = R"(
    celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid mish prelu
    relu relu6 selu sigmoid silu softplus softshrink tanh threshold)";

constexpr const char* kLogic = R"(
    __and__.Tensor __or__.Tensor __xor__.Tensor bitwise_and.Tensor bitwise_not bitwise_or.Tensor
    bitwise_xor.Tensor eq.Scalar eq.Tensor ge.Scalar ge.Tensor gt.Scalar gt.Tensor le.Scalar
    le.Tensor lt.Scalar lt.Tensor ne.Scalar ne.Tensor isfinite isinf isnan logical_and logical_not
    logical_or logical_xor masked_fill.Scalar masked_fill.Tensor where.Scalar where.ScalarOther
    where.ScalarSelf where.self)";

constexpr const char* kReductions = R"(
    all all.dim amax amin any any.dim argmax argmin cosine_similarity linalg_norm linalg_vector_norm
    logsumexp max max.dim min min.dim pairwise_distance prod.dim_int std.correction std.dim topk
    var.correction var.dim var_mean.correction var_mean.dim layer_norm rms_norm)";

constexpr const char* kRearrangements = R"(
    _to_copy cat concat concatenate hstack detach diag_embed diagonal fill.Scalar fill.Tensor
    full_like ones_like zeros_like one_hot permute select.int slice.Tensor split.Tensor
    split_with_sizes stack t transpose.int unbind.int)";

constexpr Family kFamilies[] = {
    {OperatorKind::kPlain, kArithmetic},
    {OperatorKind::kPlain, kActivations},
    {OperatorKind::kPlain, kLogic},
    {OperatorKind::kPlain, kReductions},
    {OperatorKind::kPlain, kRearrangements},
    {OperatorKind::kProduct, "bilinear bmm dot linear matmul mm mv outer"},
    {OperatorKind::kSum, "sum sum.dim_IntList"},
    {OperatorKind::kMean, "mean mean.dim"},
    {OperatorKind::kReshape,
     "_unsafe_view alias clone lift_fresh_copy squeeze squeeze.dim squeeze.dims unsqueeze view"},
    {OperatorKind::kExpand, "expand"},
    {OperatorKind::kRepeat, "repeat"},
    {OperatorKind::kInterleave, "repeat_interleave.self_int"},
    {OperatorKind::kFill,
     "eye eye.m full linspace new_full new_ones new_zeros ones scalar_tensor tril_indices "
     "triu_indices zeros"},
    {OperatorKind::kRange, "arange arange.start arange.start_step"},
    {OperatorKind::kAlongAxes,
     "_safe_softmax argsort cumprod cumsum flip index_select log_softmax.int logcumsumexp roll "
     "select_scatter slice_scatter softmax.int sort"},
    {OperatorKind::kGather, "gather scatter.src scatter.value scatter_add"},
    {OperatorKind::kTriangle, "tril triu"},
    {OperatorKind::kPad, "constant_pad_nd pad"},
    {OperatorKind::kImage,
     "adaptive_avg_pool1d adaptive_max_pool1d avg_pool1d conv1d conv1d.padding conv2d "
     "conv2d.padding group_norm max_pool1d"},
    {OperatorKind::kEinsum, "einsum"},
    {OperatorKind::kEmbedding, "embedding"},
    {OperatorKind::kIndex, "index.Tensor"},
    {OperatorKind::kDropout, "native_dropout"},
};

std::map<std::string, OperatorKind, std::less<>> ListOperators() {
  std::map<std::string, OperatorKind, std::less<>> operators;
  for (const auto& [kind, names] : kFamilies) {
    std::istringstream words(names);
    for (std::string name; words >> name;) {
      if (name.find('.') == std::string::npos) name += ".default";
      operators.emplace("aten." + name, kind);
    }
  }
  return operators;
}

}  // namespace

const std::map<std::string, OperatorKind, std::less<>>& AllowedOperators() {
  static const auto kOperators = ListOperators();
  return kOperators;
}

}  // namespace tessera
