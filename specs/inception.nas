# Inception-style modules: several views of the same input, side by side.
data digits

block inception(units) {
  parallel {
    conv units=units kernel=1
    stack { conv units=(units // 2) kernel=1; conv units=units kernel=3|5 }
    stack { maxpool size=3 stride=1; conv units=(units // 2) kernel=1 }
  }
  batchnorm
}

model {
  conv units=16 padding=same
  inception[1..3] units=8:32:8
  globalpool avg|max
}

train lr=1e-3:1e-2:log epochs=10
search trials=10
