// Measures the limits of this machine's processor. Each takes about a second, and wants the machine otherwise idle.
#pragma once

namespace caravan::kernels {

// Bytes a second that `threads` threads read from memory.
double MeasureReadRate(int threads);

// Operations a second, a multiply and an add counting as two, in int8 dot products with 32-bit sums.
double MeasureInt8Peak(int threads);

}  // namespace caravan::kernels
