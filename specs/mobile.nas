# The most accurate mobile network that fits in 20,000 parameters and a million operations.
import mobilenet

data digits

model {
  conv units=8|16 padding=same norm=batch activation=relu6
  inverted_bottleneck[2..5] name=body index=i units=8:48:8 stride=(2 if i == 1 else 1)
    expand=2|4|6 kernel=3|5 se=0|0.25
  globalpool
}

require params <= 20k and flops <= 1M
require nondecreasing(body.units)

train lr=3e-3|1e-2 schedule=cosine epochs=10
search trials=10
