// Simulates a pendulum whose acceleration comes from the surrogate that pendulum.py exports.
// docs/export.md has the commands to build and run it.

#include <onnxruntime_cxx_api.h>

#include <array>
#include <chrono>
#include <cstdio>

// The exported network, for one row at a time. Its tensors view this object's own buffers.
class Surrogate {
 public:
  explicit Surrogate(const char* path) : session_(env_, path, one_thread()) {}

  double operator()(double angle, double speed) {
    row_ = {static_cast<float>(angle), static_cast<float>(speed)};
    const char* input_name = "x";
    const char* output_name = "prediction";
    session_.Run(Ort::RunOptions{nullptr}, &input_name, &input_, 1, &output_name, &output_, 1);
    return prediction_;
  }

 private:
  // One row is too little work to share between threads.
  static Ort::SessionOptions one_thread() {
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(1);
    return options;
  }

  static constexpr std::array<int64_t, 2> kInputShape{1, 2};
  static constexpr std::array<int64_t, 1> kOutputShape{1};

  Ort::Env env_;
  Ort::Session session_;
  std::array<float, 2> row_{};
  float prediction_ = 0;
  Ort::MemoryInfo cpu_ = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  Ort::Value input_ = Ort::Value::CreateTensor(cpu_, row_.data(), 2, kInputShape.data(), 2);
  Ort::Value output_ = Ort::Value::CreateTensor(cpu_, &prediction_, 1, kOutputShape.data(), 1);
};

int main(int argc, char** argv) try {
  constexpr int kSteps = 10000;
  constexpr double kStepSeconds = 1e-3;

  Surrogate acceleration(argc > 1 ? argv[1] : "pendulum.onnx");
  acceleration(0, 0);  // allocates, outside the timing

  double angle = 2, speed = 0;
  const auto start = std::chrono::steady_clock::now();
  for (int step = 0; step < kSteps; ++step) {
    speed += kStepSeconds * acceleration(angle, speed);
    angle += kStepSeconds * speed;
  }
  const std::chrono::duration<double, std::micro> spent = std::chrono::steady_clock::now() - start;
  std::printf("ONNX Runtime: final angle %.5f, %.1f microseconds a row\n", angle,
              spent.count() / kSteps);
} catch (const Ort::Exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
