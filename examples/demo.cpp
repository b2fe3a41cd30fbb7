// Runs the four library kernels, and checks each against a float64 reference.

#include <lanewise/ops.hpp>

#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

namespace {

using namespace lanewise;
using Matrix = std::vector<std::vector<double>>;

Device choose_device() {
  try {
    return Device::gpu();
  } catch (const Error& error) {
    std::printf("Not using a GPU: %s.\n", error.what());
  }
  return Device::simulator(Target::sm_90a);
}

DeviceTensor random_tensor(const Device& device, const Dims& shape, std::mt19937& random) {
  const DeviceTensor tensor(device, bf16, shape);
  std::vector<double> values(static_cast<std::size_t>(tensor.size()));
  std::normal_distribution normal;
  for (double& value : values) value = normal(random);
  tensor.write(values);
  return tensor;
}

Matrix rows_of(const DeviceTensor& tensor) {
  const std::vector<double> values = tensor.read();
  Matrix rows;
  for (auto row = values.begin(); row != values.end(); row += tensor.extent(-1)) {
    rows.emplace_back(row, row + tensor.extent(-1));
  }
  return rows;
}

template <class Element>
Matrix matrix(std::size_t rows, std::size_t columns, const Element& element) {
  Matrix result(rows, std::vector<double>(columns));
  for (std::size_t i = 0; i < rows * columns; ++i)
    result[i / columns][i % columns] = element(i / columns, i % columns);
  return result;
}

Matrix transposed(const Matrix& a) {
  return matrix(a[0].size(), a.size(), [&](std::size_t i, std::size_t j) { return a[j][i]; });
}

Matrix times_transposed(const Matrix& a, const Matrix& b) {
  return matrix(a.size(), b.size(), [&](std::size_t i, std::size_t j) {
    return std::inner_product(a[i].begin(), a[i].end(), b[j].begin(), 0.0);
  });
}

Matrix softmax_rows(Matrix x) {
  for (std::vector<double>& row : x) {
    double sum = 0;
    for (const double value : row) sum += std::exp(value);
    for (double& value : row) value = std::exp(value) / sum;
  }
  return x;
}

bool report(const char* name, const DeviceTensor& out, const Matrix& expected) {
  const Matrix actual = rows_of(out);
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    for (std::size_t j = 0; j < expected[i].size(); ++j) {
      error += std::pow(actual[i][j] - expected[i][j], 2);
      norm += std::pow(expected[i][j], 2);
    }
  }
  const bool right = std::sqrt(error / norm) < 0x1p-8;
  std::printf("  %-12s bf16%-18s relative error %.1e  %s\n", name, to_string(out.shape()).c_str(),
              std::sqrt(error / norm), right ? "ok" : "WRONG");
  return right;
}

bool run_all(const Device& device) {
  std::printf("Running on %s.\n", device.name().c_str());
  const Stream stream = device.stream();
  std::mt19937 random(std::random_device{}());
  const auto input = [&](const Dims& shape) { return random_tensor(device, shape, random); };

  const DeviceTensor logits = input({4, 50000});
  const DeviceTensor probabilities(device, bf16, logits.shape());
  softmax(logits, probabilities, stream);
  bool right = report("softmax", probabilities, softmax_rows(rows_of(logits)));

  const DeviceTensor x = input({300, 200});
  const DeviceTensor w_gate = input({520, 200});
  const DeviceTensor w_up = input({520, 200});
  const DeviceTensor y(device, bf16, {300, 520});
  const Matrix gate = times_transposed(rows_of(x), rows_of(w_gate));
  const Matrix up = times_transposed(rows_of(x), rows_of(w_up));
  gemm(x, w_up.transposed(), y, stream);
  right &= report("gemm", y, up);

  gemm_swiglu(x, w_gate, w_up, y, stream);
  right &= report("gemm_swiglu", y, matrix(300, 520, [&](std::size_t i, std::size_t j) {
                    return gate[i][j] / (1 + std::exp(-gate[i][j])) * up[i][j];
                  }));

  const DeviceTensor q = input({1, 1, 400, 128});
  const DeviceTensor k = input(q.shape());
  const DeviceTensor v = input(q.shape());
  const DeviceTensor out(device, bf16, q.shape());
  attention(q, k, v, out, stream, {.causal = true});
  const Matrix scores = times_transposed(rows_of(q), rows_of(k));
  const Matrix weights = softmax_rows(matrix(400, 400, [&](std::size_t i, std::size_t j) {
    return j <= i ? scores[i][j] / std::sqrt(128) : -HUGE_VAL;
  }));
  return report("attention", out, times_transposed(weights, transposed(rows_of(v)))) && right;
}

}  // namespace

int main() {
  try {
    return run_all(choose_device()) ? 0 : 1;
  } catch (const Error& error) {
    std::printf("%s\n", error.what());
    return 1;
  }
}
