# The cell of NAS-Bench-201 (Dong and Yang, 2020). Its tables hold final scores only.
data cifar10

block conv1 { conv units=16 kernel=1 norm=batch }
block conv3 { conv units=16 kernel=3 padding=same norm=batch }
block pool { avgpool size=3 stride=1 padding=same }

let op0 = zero|identity|conv1|conv3|pool
let op1 = zero|identity|conv1|conv3|pool
let op2 = zero|identity|conv1|conv3|pool
let op3 = zero|identity|conv1|conv3|pool
let op4 = zero|identity|conv1|conv3|pool
let op5 = zero|identity|conv1|conv3|pool

model {
  conv name=node0 units=16 padding=same
  op0 name=node1
  parallel name=node2 merge=add { op1 from=node0; op2 from=node1 }
  parallel merge=add { op3 from=node0; op4 from=node1; op5 from=node2 }
  globalpool
}

train epochs=1
