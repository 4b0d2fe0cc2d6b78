# The cell of NAS-Bench-201 (Dong and Yang 2020): four nodes, six edges, five operations on each.
data cifar10

block relu_conv(kernel, units=input.units, stride=1) {
  activation relu
  conv units=units kernel=kernel stride=stride padding=same bias=false norm=batch activation=none
}
block conv1x1 { relu_conv kernel=1 }
block conv3x3 { relu_conv kernel=3 }
block pool3x3 { avgpool size=3 stride=1 padding=same }

let edge01 = zero|identity|conv1x1|conv3x3|pool3x3
let edge02 = zero|identity|conv1x1|conv3x3|pool3x3
let edge12 = zero|identity|conv1x1|conv3x3|pool3x3
let edge03 = zero|identity|conv1x1|conv3x3|pool3x3
let edge13 = zero|identity|conv1x1|conv3x3|pool3x3
let edge23 = zero|identity|conv1x1|conv3x3|pool3x3

block cell {
  edge01 name=node1
  parallel name=node2 merge=add { edge02 from=input; edge12 from=node1 }
  parallel merge=add { edge03 from=input; edge13 from=node1; edge23 from=node2 }
}

block pooled_skip(units, stride) {
  avgpool size=stride
  conv units=units kernel=1 bias=false activation=none
}

model {
  conv units=16 padding=same bias=false norm=batch activation=none
  stack[3] index=stage {
    if stage > 0 {
      residual shortcut=pooled_skip {
        relu_conv kernel=3 units=(2 * input.units) stride=2
        relu_conv kernel=3
      }
    }
    cell[5]
  }
  batchnorm
  activation relu
  globalpool
}

train optimizer=sgd lr=0.1 momentum=0.9 weight_decay=5e-4 schedule=cosine batch=256 epochs=200
