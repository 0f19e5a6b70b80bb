#pragma once

// The arithmetic of pooling and of the loss, on the host and on the device.

#include <cmath>

#include "kernels/host_device.h"

namespace tessera {

// One term of a bag's sum in the forward pass, or of a row's gradient in the backward pass.
TESSERA_HOST_DEVICE float AddWeighted(float sum, float value, float weight) {
  return sum + weight * value;
}

TESSERA_HOST_DEVICE float Sigmoid(float logit) {
  return 1.0F / (1.0F + expf(-logit));
}

// Binary cross-entropy, in the form that cannot overflow.
TESSERA_HOST_DEVICE float LogisticLoss(float logit, float label) {
  return fmaxf(logit, 0.0F) - logit * label + log1pf(expf(-fabsf(logit)));
}

}  // namespace tessera
